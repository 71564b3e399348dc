"""Python and CUDA must agree on every struct and size. The compiler says so, with no GPU."""

import importlib

import numpy as np
import pytest

from warpbook import paths
from warpbook.attention import gpu as attention_gpu
from warpbook.attention import int8, rounding
from warpbook.cuda import elf, maps, nvrtc
from warpbook.cuda.arrays import View
from warpbook.cuda.structs import POINTER, Struct
from warpbook.decode import cache_gpu, layers, linear_gpu, tiles, weights
from warpbook.decode.dynamic import gpu as dynamic_gpu
from warpbook.decode.dynamic import layout
from warpbook.fp4 import formats
from warpbook.gemm import gpu as gemm_gpu
from warpbook.studies.attention.whole_head import gpu, reference

KINDS = """
template <class T> struct Kind { static constexpr int value = 'V'; };
template <class T> struct Kind<T*> { static constexpr int value = 'p'; };
template <class T, int n> struct Kind<T[n]> : Kind<T> {};
template <> struct Kind<float> { static constexpr int value = 'f'; };
template <> struct Kind<int> { static constexpr int value = 'i'; };
template <> struct Kind<int64_t> { static constexpr int value = 'i'; };
template <> struct Kind<unsigned> { static constexpr int value = 'u'; };
"""


def every_struct():
    for path in sorted(paths.PACKAGE.rglob("*.py")):
        if " = Struct(" in path.read_text("utf-8"):
            name = ".".join(path.relative_to(paths.PACKAGE.parent).with_suffix("").parts)
            found = vars(importlib.import_module(name)).values()
            yield from (each for each in found if isinstance(each, Struct))


STRUCTS = [(each, each.file, each.name) for each in every_struct()]


def evaluated(folder, file, expressions, **switches):
    values = ", ".join(f"int64_t({expression})" for expression in expressions)
    text = f'#include "{(paths.KERNELS / file).as_posix()}"\n{KINDS}'
    (folder / "probe.cu").write_text(
        f'{text}extern "C" __constant__ int64_t values[] = {{{values}}};'
    )
    cubin = nvrtc.build(folder / "probe.cu", "sm_90a", list(switches.items()))
    return dict(
        zip(expressions, np.frombuffer(elf.constant(cubin, "values"), np.int64), strict=True)
    )


def test_the_structs_were_found():
    assert len(STRUCTS) >= 14


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("struct", "file", "name"), STRUCTS, ids=[f"{f}:{n}" for _, f, n in STRUCTS]
)
def test_each_field_has_the_compilers_offset_size_and_kind(tmp_path, struct, file, name):
    wanted = {f"sizeof({name})": struct.dtype.itemsize}
    for field, (dtype, offset) in struct.dtype.fields.items():
        wanted[f"__INTADDR__(&(({name}*)0)->{field})"] = offset
        wanted[f"sizeof({name}::{field})"] = dtype.itemsize
        wanted[f"Kind<decltype({name}::{field})>::value"] = ord(
            "p" if dtype == POINTER else dtype.base.kind
        )
    assert evaluated(tmp_path, file, list(wanted)) == wanted


def constants(dim):
    in_fp8 = rounding.Recipe("mxfp4", fp8_p=True)
    return {
        "attention/prepass.cu": {
            "kQueryBlock": reference.QUERY_BLOCK,
            "kKeyTile": reference.KEY_TILE,
            "sizeof(PackedTile<kDim>)": gpu.packed_tile_bytes(dim),
            "sizeof(Statistics<kDim>)": 8 * gpu.statistics_doubles(dim),
        },
        "attention/fp8_rows.cuh": {
            "kRows": in_fp8.query_block,
            "Fp8Tiling::kLength": in_fp8.key_tile,
            "Fp8Tiling::kExact": in_fp8.exact_keys,
            "kContainer": rounding.CONTAINER,
            "sizeof(Balance)": 4 * attention_gpu.BALANCE_FLOATS * dim,
        },
        "attention/int8_attention.cu": {
            "kKeys": rounding.KEY_TILE,
            "sizeof(FirstKeys)": int8.first_keys_bytes(dim),
            "sizeof(Int8Tile)": int8.tile_bytes(dim),
        },
        "decode/attend.cuh": {
            "sizeof(Tile)": tiles.tile_bytes(dim),
            "sizeof(Partial)": 4 * cache_gpu.partial_floats(dim),
            "32 * kAttendWarps": cache_gpu._ATTEND_THREADS,
        },
        "decode/append.cu": {"kThreads": cache_gpu._APPEND_THREADS},
        "decode/dynamic_append.cu": {
            "kThreads": dynamic_gpu._APPEND_THREADS,
            "kFirst": layout.FIRST,
            "kLatest": layout.LATEST,
            "kRing": layout.RING,
            "sizeof(Head)": layout.state_bytes(dim),
            "sizeof(QuantizedTile)": layout.tile_bytes("nvfp4", dim),
        },
        "gemm/tma_operands.cuh": {"sizeof(TensorMap)": maps.MAP_BYTES},
        "include/formats.cuh": {f"{name.title()}::kBlock": n for name, n in formats.BLOCK.items()},
    }


@pytest.mark.compiler
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("file", constants(64))
def test_sizes_and_constants_are_the_compilers(tmp_path, file, dim):
    wanted = constants(dim)[file]
    assert evaluated(tmp_path, file, list(wanted), DIM=dim) == wanted


def test_a_field_that_is_missing_or_unknown_is_named():
    pair = Struct("toy.cu", "Pair", m=np.int32, n=np.int32)
    assert pair(n=2, m=1).data == np.array([1, 2], np.int32).tobytes()
    with pytest.raises(TypeError, match="differ in k, n"):
        pair(m=1, k=2)
    with pytest.raises(OverflowError):
        pair(m=2**31, n=0)


class Watched:
    """Stands for a kernel, and keeps what it is launched with."""

    def __init__(self, struct, *shape):
        self.dtype = struct.dtype
        self.shape = lambda arch: shape

    def launch(self, blocks, threads, argument, **options):
        self.blocks, self.fields = blocks, np.frombuffer(argument.data, self.dtype)[0]


def view(pointer, rows, columns):
    return View(None, pointer, (rows, columns), (columns + 8, 1), "float16", 0)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(View, "of", lambda given: given)
    for module in (linear_gpu, gemm_gpu):
        monkeypatch.setattr(module, "find_device", lambda _: type("Card", (), {"arch": "sm_90a"}))


@pytest.mark.usefixtures("no_gpu")
def test_a_linear_layers_sizes_reach_the_right_fields():
    w = weights.Weights("mxfp4", (40, 200), *(view(pointer, 1, 1) for pointer in (1, 2, 3)))
    linear_gpu.launch(
        kernel := Watched(layers.LAYER, 8, 16, 128, 1), w, view(4, 5, 200), view(6, 5, 40)
    )
    wanted = {"codes": 1, "scales": 2, "factors": 3, "x": 4, "out": 6, "bias": 0}
    wanted |= {"m": 5, "n": 40, "k": 200, "steps": 4, "x_stride": 208}
    assert ({name: kernel.fields[name] for name in wanted}, kernel.blocks) == (wanted, 3)


@pytest.mark.usefixtures("no_gpu")
def test_a_gemms_sizes_reach_the_right_fields():
    gemm_gpu.launch(
        kernel := Watched(gemm_gpu._PROBLEM, 16, 32, 128, 0),
        view(1, 20, 64),
        view(2, 70, 64),
        view(3, 20, 70),
    )
    wanted = {"a": 1, "b": 2, "c": 3, "m": 20, "n": 70, "k_bytes": 128, "a_stride": 144}
    assert ({name: kernel.fields[name] for name in wanted}, kernel.blocks) == (wanted, 6)
