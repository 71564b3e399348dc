"""The README's headline figures are those of the recordings."""

import numpy as np

from warpbook import paths
from warpbook.notebook.evidence import Figures, Run
from warpbook.notebook.scores import by_recipe
from warpbook.records import runs
from warpbook.records.tables import read_figures

README = " ".join((paths.HOME / "README.md").read_text().split())
REDRAW = "run scripts/build --recorded, and then scripts/readme_figure.py"


def recorded(name):
    rows = runs.read_run(paths.data_dir() / f"runs/h100-80gb-hbm3/{name}.csv")
    return Run.of(rows, "recorded", binding=True)


def span(run, peer, wanted, digits=2):
    cases = [case for case in run.table.index.unique("case") if wanted in case]
    leads = [run.speedup(case, "warpbook", peer) for case in cases]
    return f"{min(leads):.{digits}f} to {max(leads):.{digits}f}"


def results(name):
    return read_figures(paths.data_dir() / f"results/{name}.csv", "results")


def test_quantization():
    run = recorded("quantization/ladder")
    f32, bf16 = (f"mxfp4 {kind} 8192x8192" for kind in ("f32", "bf16"))
    for case, words in [(f32, "at {:.0%} of the speed"), (bf16, "at {:.0%} from bfloat16")]:
        assert words.format(run.speedup(case, "warpbook", "read")) in README
        gbps = run.case(case)["gbps"]["warpbook"]
        assert f">{gbps:,.0f}<" in (paths.BOOK / "_static/ladder.svg").read_text(), REDRAW
    assert run.compared(f32, "warpbook", "triton") == "matches"
    leads = [run.speedup(c, "warpbook", "triton") - 1 for c in (bf16, "mxfp4 bf16 4096x4096")]
    assert "{:.0%} to {:.0%} slower".format(*sorted(leads)) in README


def test_attention_in_fp4():
    share = recorded("hopper/paths").speedup("mxfp4 fp8-p 2x16x8192x128", "nvfp4", "flash2")
    assert f"{share:.0%} of the speed of FlashAttention-2 at 8,192 tokens" in README


def test_attention_on_wgmma():
    def speed(case, peer):
        return f"{recorded('hopper/lengths').speedup(f'{case}x128 causal', 'warpbook', peer):.2f}"

    long, middle = (speed(f"fp8 1x32x8x{tokens}", "flash3") for tokens in (8192, 2048))
    against = "times as fast as FlashAttention-3 at 8,192 tokens"
    assert f"{long} {against}, and {middle} at 2,048" in README
    assert f"At 512 it has {speed('fp8 4x32x8x512', 'cudnn')} of the speed of cuDNN" in README
    in_int8 = recorded("hopper/lengths").compared(
        "int8 1x32x8x8192x128 causal", "warpbook", "flash3"
    )
    assert f"`wgmma` it {in_int8} FlashAttention-3 at 8,192" in README
    errors = results("hopper/accuracy").set_index("contender")["error"]
    ours, theirs = errors["warpbook fp8"], errors[["cudnn", "flash3"]].max()
    assert f"is {ours.min():.0%} to {ours.max():.0%}, where theirs is {theirs:.1%}" in README


def test_attention_in_int8():
    run, shapes = recorded("attention/int8"), ["2x16x8192", "4x32x1024", "16x32x256"]
    long, middle, short = (
        run.speedup(f"int8 {shape}x128{' causal' * (n > 0)}", "mma", "flash2")
        for n, shape in enumerate(shapes)
    )
    assert f"{long:.2f} times as fast as FlashAttention-2 there" in README
    assert f"{middle:.2f} of its speed at 1,024 and {short:.2f} at 256" in README
    kl = results("attention/formats").groupby("recipe")["kl"].mean()["int8"]
    assert f"Its KL divergence is {kl:.4f}" in README


def test_the_divergence_of_attention_in_floats():
    kl = results("attention/formats").groupby("recipe")["kl"].mean()
    assert f"SmolLM2-135M is {kl['fp8']:.3f}" in README
    long = results("attention/formats_long").groupby("recipe")["kl"].mean()["nvfp4"]
    assert f"is {kl['nvfp4']:.3f} on 512 tokens, and {long:.3f} on 2,048" in README


def test_gemm_by_mma_sync():
    run = recorded("gemm/squares")
    cutlass, cublas = (run.compared("f16 4096", "mma", peer) for peer in ("cutlass", "cublas"))
    assert f"it {cutlass} CUTLASS on that instruction, and {cublas} cuBLAS" in README


def test_gemm_by_wgmma():
    run = recorded("hopper/peers")
    (verdict,) = {run.compared(c, "warpbook", "cublas") for c in run.table.index.unique("case")}
    assert f"it {verdict} cuBLAS in floats and in INT8" in README
    assert f"40 shapes of real layers it has {over_the_sweep('hopper', 'cublas')}" in README


def over_the_sweep(study, peer):
    sweep = recorded(f"{study}/sweep")
    speeds = [sweep.speedup(c, "warpbook", peer) for c in sweep.table.index.unique("case")]
    assert len(speeds) == 40
    mean = f"{np.exp(np.log(speeds).mean()):.2f} times its speed in the geometric mean"
    return f"{mean}, and {min(speeds):.2f} at the least"


def test_decode():
    layers, cache = recorded("decode/peers"), recorded("decode/pages")
    assert f"layer at {layers.speedup('nvfp4 1x28672x8192', 'warpbook', 'read'):.0%} of" in README
    assert f"{span(layers, 'humming', ' 1x', 1)} times as fast as Humming" in README
    step = cache.speedup("kv nvfp4 8x32x8x32768x128", "warpbook", "cudnn")
    assert f"{step:.1f} times as fast as cuDNN's" in README
    paged = cache.speedup("kv paged nvfp4 8x32x8x32768x128", "warpbook", "flashinfer fp8")
    assert f"{paged:.1f} times as fast as FlashInfer's" in README
    assert f"tokens it has {over_the_sweep('decode', 'humming')}" in README
    exact = by_recipe(Figures("", "", True, results("decode/cache")))["perplexity"]["exact"]
    default = results("decode/defaults").query("recipe == 'default' and change == 'none'")
    assert f"perplexity from {exact:.1f} to {np.exp(default['loss'].mean()):.1f}" in README


def test_a_whole_model():
    means = results("model/parts_360m").groupby("recipe")[["loss", "weight_bytes"]].mean()
    perplexity, size = np.exp(means["loss"]), means["weight_bytes"] / 1e6
    assert "from {nothing:.0f} MB to {all:.0f}".format(**size) in README
    words = "from {nothing:.2f} to {all:.2f}, or to {all, with GPTQ:.2f} with GPTQ"
    assert words.format(**perplexity) in README
    lead = recorded("model/whole").speedup("llama-8b 1x1024", "warpbook", "transformers")
    assert f"writes {lead:.1f} times as fast" in README
