"""Which layers `convert` and `load` replace, with what, and what they refuse."""

import copy
import inspect
import json

import pytest

from warpbook import InputError, checkpoints, fp4, paths
from warpbook.errors import UnconvertedWarning

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", "5.27")

from warpbook import models  # noqa: E402
from warpbook.models import joint, linear, weights  # noqa: E402

pytestmark = pytest.mark.xdist_group("models")  # transformers takes seconds to import
ONLY_WEIGHTS = {"attention": None, "cache": None}


def error(ours, theirs):
    return float((ours.float() - theirs.float()).norm() / theirs.float().norm())


def in_fp4(model, format="nvfp4", rule="mse"):
    return {
        name: fp4.quantize(x, format, scale_rule=rule) if name.endswith("_proj.weight") else x
        for name, x in model.state_dict().items()
    }


def converted_layers(model):
    kinds = (linear.Linear, joint.Part)
    return [name for name, layer in model.named_modules() if type(layer) in kinds]


@pytest.mark.parametrize(("format", "rule"), [("nvfp4", "mse"), ("mxfp4", "even")])
def test_the_layers_compute_with_the_rounded_weights_and_their_biases(tiny, ids, format, rule):
    model = tiny("qwen2")
    torch.nn.init.normal_(model.model.layers[0].self_attn.v_proj.bias)
    rounded = copy.deepcopy(model).requires_grad_(False)
    for name, q in in_fp4(model, format, rule).items():
        if isinstance(q, fp4.Quantized):
            rounded.get_parameter(name).copy_(fp4.dequantize(q))
    assert models.convert(model, weights=format, **ONLY_WEIGHTS) is model
    assert len(converted_layers(model)) == 14 and models.unconverted(model) == {}
    assert error(model(ids).logits, rounded(ids).logits) < 0.01
    mlp, x = model.model.layers[0].mlp, torch.ones(64, dtype=torch.float16)
    assert torch.equal(copy.deepcopy(mlp).half()(x), mlp(x))


def test_calibration_lowers_the_error_however_many_passes_it_takes(tiny, ids, monkeypatch):
    def logits(**options):
        return models.convert(tiny(), **ONLY_WEIGHTS, **options)(ids).logits

    exact, calibrated = tiny()(ids).logits.detach(), logits(calibration=ids.split(1))
    assert error(calibrated, exact) < 0.9 * error(logits(), exact)
    monkeypatch.setattr(weights, "HESSIAN_BYTES", 40_000)
    assert torch.equal(logits(calibration=iter(ids.split(1))), calibrated)


def test_another_model_of_the_same_config_is_not_touched(tiny, ids):
    model = tiny()
    twin = transformers.LlamaForCausalLM(model.config).half().eval()
    before = twin(ids).logits
    models.convert(model)
    assert torch.equal(twin(ids).logits, before)


@pytest.mark.parametrize(
    ("family", "changes", "left", "replaced"),
    [
        ("llama", {"head_dim": 80}, {"cache": "80 channels"}, 14),
        ("gemma2", {}, {"attention": "gemma2", "cache": "gemma2"}, 14),
        ("mixtral", {}, {"model.layers.1.mlp.experts": "MixtralExperts"}, 8),
    ],
)
def test_what_cannot_be_served_is_left_and_named(tiny, ids, family, changes, left, replaced):
    with pytest.warns(UnconvertedWarning, match=next(iter(left.values()))):
        model = models.convert(tiny(family, **changes))
    assert all(words in models.unconverted(model)[name] for name, words in left.items())
    assert len(converted_layers(model)) == replaced
    assert model.generate(ids[:1, :9], max_new_tokens=2).shape == (1, 11)


def test_a_layer_with_a_hook_keeps_it(tiny):
    model = tiny()
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *_: None)
    with pytest.warns(UnconvertedWarning, match="layers.0.mlp.up_proj: it has a hook"):
        assert len(converted_layers(models.convert(model))) == 13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "int4"}, "weights must be"),
        ({"attention": True}, "attention must be"),
        ({"cache": "mxfp4"}, "cache must be"),
        ({"calibration": "some text"}, "tensors of token ids"),
        ({"calibration": []}, "tensors of token ids"),
        ({"calibration": 3}, "tensors of token ids"),
        ({"calibration": [torch.tensor([[97]])]}, "outside the vocabulary"),
        ({"calibration": [torch.tensor([[1]])], "weights": None}, "weights is None"),
    ],
    ids=str,
)
def test_bad_options_leave_the_model_as_it_was(tiny, options, message):
    model = tiny()
    with pytest.raises(InputError, match=message):
        models.convert(model, **options)
    assert not converted_layers(model) and model.config._attn_implementation == "sdpa"


def test_what_is_asked_of_the_wrong_model_is_refused(tiny, tmp_path):
    for call, message in [
        (lambda: models.convert("a/name"), "causal language model, not a str"),
        (lambda: models.convert(tiny().float()), "dtype=torch.bfloat16"),
        (lambda: models.convert(tiny().to("meta")), "not on meta"),
        (lambda: models.convert(models.convert(tiny())), "converted already"),
        (lambda: models.unconverted(tiny()), "has not been converted"),
        (lambda: models.Cache(tiny()), "whose attention was converted"),
        (lambda: models.convert(tiny()).save_pretrained(tmp_path), "checkpoints.save"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("family", "convention"), [("llama", "compressed-tensors"), ("gemma3_text", "modelopt")]
)
def test_a_checkpoint_loads_as_the_model_converts(tiny, ids, tmp_path, family, convention):
    model = tiny(family, tie_word_embeddings=True)
    tensors = in_fp4(model)
    del tensors["lm_head.weight"]
    checkpoints.save(tmp_path / "fp4", tensors, convention, config=model.config.to_dict())
    transformers.GenerationConfig(eos_token_id=7).save_pretrained(tmp_path / "fp4")
    loaded = models.load(tmp_path / "fp4")
    assert converted_layers(loaded) == converted_layers(models.convert(model))
    assert error(loaded(ids).logits, model(ids).logits) < 0.003
    assert loaded.generation_config.eos_token_id == 7


def test_an_output_layer_in_fp4_is_dequantized_and_named(tiny, tmp_path):
    model = tiny()
    head = fp4.quantize(model.lm_head.weight.detach(), "nvfp4")
    tensors = in_fp4(model) | {"lm_head.weight": head}
    checkpoints.save(tmp_path / "fp4", tensors, "modelopt", config=model.config.to_dict())
    with pytest.warns(UnconvertedWarning, match="lm_head"):
        loaded = models.load(tmp_path / "fp4")
    assert torch.equal(loaded.lm_head.weight, fp4.dequantize(head, torch.float16))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, "lacks 9 tensors, such as model.layers.2"),
        ({"num_hidden_layers": 1}, "no place in its model for 9 tensors"),
        ({"intermediate_size": 128}, "another shape"),
        ({"model_type": "resnet"}, "no causal model"),
    ],
    ids=str,
)
def test_a_checkpoint_that_disagrees_with_its_config_is_refused(tiny, tmp_path, changes, message):
    model = tiny()
    checkpoints.save(tmp_path / "fp4", in_fp4(model), "modelopt", config=model.config.to_dict())
    file = tmp_path / "fp4/config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        models.load(tmp_path / "fp4")


def test_a_checkpoint_in_16_bits_is_sent_to_convert(tiny, tmp_path):
    tiny().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no FP4 weights"):
        models.load(tmp_path)


def test_the_guide_shows_each_option_with_its_default():
    guide = (paths.BOOK / "guide/models.md").read_text("utf-8").replace('"', "'")
    for function in (models.convert, models.load, models.Cache):
        _, *options = inspect.signature(function).parameters.values()
        shown = guide.partition(
            f"{function.__name__}(model, " if function is not models.load else "load(folder, "
        )
        assert all(f"{p.name}={p.default!r}" in shown[2].partition(")")[0] for p in options)


def test_siblings_share_one_product_and_never_an_old_one(tiny, monkeypatch):
    plain = tiny("qwen2")
    for layer in (getattr(plain.model.layers[0].self_attn, f"{n}_proj") for n in "qkv"):
        torch.nn.init.normal_(layer.bias)
    joined = models.convert(copy.deepcopy(plain)).model.layers[0].self_attn
    monkeypatch.setattr(joint, "_SIBLINGS", {})
    apart = models.convert(plain).model.layers[0].self_attn
    products, x = [], torch.randn(3, 64).half()
    joined.qkv_proj.register_forward_hook(lambda *_: products.append(1))

    def ask(names, x):
        for name in (f"{n}_proj" for n in names):
            assert torch.equal(getattr(joined, name)(x), getattr(apart, name)(x))
        return len(products)

    assert ask("qkv", x) == 1 and joined.qkv_proj.waiting is None
    assert ask("qq", x) == 3
    assert ask("k", x.neg_()) == 4
    assert ask("v", x * 2) == 5
