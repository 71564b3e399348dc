import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

from warpbook import InputError
from warpbook.records.tensors import read_tensors

X = np.arange(240, dtype=np.float32).reshape(2, 3, 40)


@pytest.mark.parametrize("array", [X, X.astype(">f8"), X.astype(np.float16), np.asfortranarray(X)])
def test_npy_in_any_float_and_order(tmp_path, array):
    np.save(tmp_path / "my weights.npy", array)
    (name, found), *_ = read_tensors(tmp_path / "my weights.npy").items()
    assert (name, found.dtype.itemsize <= 4, found.dtype.isnative) == ("my weights", True, True)
    np.testing.assert_array_equal(found, X.reshape(6, 40))


def test_a_large_model_is_sampled_and_its_biases_and_integers_left(tmp_path):
    tensors = {f"w{i}": X.astype(bfloat16) for i in range(9)} | {"b": X[0, 0], "i": X.astype(int)}
    save_file(tensors, tmp_path / "m.safetensors")
    found = read_tensors(tmp_path / "m.safetensors", max_tensors=3, max_values=100)
    assert list(found) == ["w0", "w4", "w8"]
    np.testing.assert_array_equal(found["w4"].astype(np.float32), X[0, :2])


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("gone.npy", lambda path: None, "not a file"),
        ("m.pt", lambda path: path.write_bytes(b"PK"), "must end in"),
        ("m.npy", lambda path: path.write_bytes(b""), "does not start"),
        (
            "m.npy",
            lambda path: (np.save(path, X), path.write_bytes(path.read_bytes()[:200])),
            "file size",
        ),
        (
            "m.npy",
            lambda path: (
                np.save(path, X),
                path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n")),
            ),
            "copied as text",
        ),
        ("m.npy", lambda path: np.save(path, X.astype(np.int32)), "holds int32"),
        ("m.npy", lambda path: np.save(path, X.astype(bfloat16)), "bfloat16"),
        ("m.npy", lambda path: np.save(path, np.array([{}])), "objects"),
        ("m.npy", lambda path: np.save(path, X[:0]), "shape"),
        ("m.safetensors", lambda path: path.write_text("version https://git-lfs"), "header"),
        ("m.safetensors", lambda path: save_file({"i": X.astype(np.int8)}, path), "holds I8"),
    ],
)
def test_a_wrong_file_names_the_cause(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        read_tensors(tmp_path / name)


def test_a_name_can_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("~draft.npy", X)
    assert list(read_tensors("~draft.npy")) == ["~draft"]
