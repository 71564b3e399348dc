"""The README's headline figures are those of the recordings."""

from warpbook import paths
from warpbook.notebook.evidence import Run
from warpbook.records import runs

README = " ".join((paths.HOME / "README.md").read_text().split())


def recorded(name):
    rows = runs.read_run(paths.data_dir() / f"runs/h100-80gb-hbm3/{name}.csv")
    return Run.of(rows, "recorded", binding=True)


def span(run, peer, wanted, digits=2):
    cases = [case for case in run.table.index.unique("case") if wanted in case]
    leads = [run.speedup(case, "warpbook", peer) for case in cases]
    return f"{min(leads):.{digits}f} to {max(leads):.{digits}f}"


def test_quantization():
    run = recorded("quantization/ladder")
    f32, bf16 = (f"mxfp4 {kind} 8192x8192" for kind in ("f32", "bf16"))
    for case, words in [(f32, "at {:.0%} of the speed"), (bf16, "at {:.0%} from bfloat16")]:
        assert words.format(run.speedup(case, "warpbook", "read")) in README
        gbps = run.case(case)["gbps"]["warpbook"]
        assert f">{gbps:,.0f}<" in (paths.BOOK / "_static/ladder.svg").read_text()
    leads = [run.speedup(c, "warpbook", "triton") - 1 for c in (bf16, "mxfp4 bf16 4096x4096")]
    assert "{:.0%} to {:.0%} slower".format(*sorted(leads)) in README


def test_attention_in_fp4():
    run = recorded("attention/peers")
    shares = [run.speedup(f"nvfp4 2x16x8192x128{m}", "portable", "flash2") for m in ("", " causal")]
    words = "{:.0%} of the speed of FlashAttention-2 at 8,192 tokens, or {:.0%} if causal"
    assert words.format(*shares) in README


def test_attention_in_eight_bits():
    run, shapes = (
        recorded("hopper/final"),
        ["2x16x8192x128", "2x16x8192x128 causal", "8x32x1024x128 causal"],
    )
    leads = [run.speedup(f"mxfp4 fp8-p {shape}", "warpbook", "cudnn") for shape in shapes]
    words = "{:.2f} times as fast as cuDNN in bfloat16 at 8,192 tokens, or {:.2f} if causal. "
    assert (words + "At 1,024 it has {:.2f}").format(*leads) in README


def test_gemm_by_mma_sync():
    run = recorded("gemm/squares")
    assert run.gap_in_spreads("f16 4096", "mma", "cutlass") <= 1
    words = "{:.2f} times the speed of CUTLASS on that instruction, which is a tie, "
    words += "and {:.0%} of that of cuBLAS"
    assert (
        words.format(*(run.speedup("f16 4096", "mma", p) for p in ("cutlass", "cublas"))) in README
    )


def test_gemm_by_wgmma():
    floats, integers = (span(recorded("hopper/peers"), "cublas", kind) for kind in ("f16", "s8"))
    assert f"{floats} times the speed of cuBLAS in floats, and {integers} in INT8" in README
    assert f"smaller sizes it has {span(recorded('hopper/sizes'), 'cublas', '')}" in README


def test_decode():
    layers, cache = recorded("decode/peers"), recorded("decode/cache")
    assert f"layer at {layers.speedup('nvfp4 1x28672x8192', 'warpbook', 'read'):.0%} of" in README
    assert f"{span(layers, 'humming', ' 1x', 1)} times as fast as Humming" in README
    step = cache.speedup("kv nvfp4 8x32x8x32768x128", "warpbook", "cudnn")
    assert f"{step:.1f} times as fast as cuDNN's" in README
