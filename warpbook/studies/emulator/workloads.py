"""The book's kernels at small sizes, on seeded inputs. Each runs on a card or emulated."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpbook import decode, fp4, gemm
from warpbook.attention import arguments, int8
from warpbook.attention import gpu as library_attention
from warpbook.attention.masks import Mask
from warpbook.cuda import Kernel, Source, find_device, nvrtc
from warpbook.cuda.arrays import View, numpy_dtype, upload
from warpbook.decode import cache_gpu, linear_gpu, prefill_gpu, prefill_tilings
from warpbook.errors import SetupError
from warpbook.fp4 import probe
from warpbook.gemm import fitted, sm90, tiles, waves
from warpbook.gemm import gpu as gemm_gpu
from warpbook.records.studies import find_study, kernel_sources
from warpbook.studies.attention import flash
from warpbook.studies.attention import whole_head as attention
from warpbook.studies.attention.whole_head import gpu as attention_gpu
from warpbook.studies.decode import model, rungs
from warpbook.studies.emulator import patterns
from warpbook.studies.gemm import layer, paper

# Sparse MMAs are beyond the emulator, and these two files need a clock or another card.
_NOT_COVERED = re.compile(r"_sparse|sass/latency|sass/tensor_fp4")
_COUNTS = {"add_": 200, "sgemm_": 128, "sum_": 4096, "shared_argument": 256}  # else an int is 5
_WIDE_INTEGERS = {"add_wide_index": {3: 200}, "divide_u64": {1: 11}, "timed_u64": {2: 7, 3: 0}}
_DENSE = {"f16": "float16", "bf16": "bfloat16", "tf32": "float32"}
_DENSE |= {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


@dataclass(frozen=True)
class Workload:
    """`run` gives GPU arrays."""

    group: str
    name: str
    run: Callable[[], Sequence[Any]]


def everything() -> list[Workload]:
    groups = {
        "access patterns": _patterns,
        "MMA forms": _dense_forms,
        "teaching kernels": _teaching,
        "SASS study": _sass_study,
        "quantization": _quantization,
        "attention": _attention,
        "GEMM": _gemm,
        "decode": _decode,
        "Hopper": _hopper,
    }
    return [Workload(group, *each) for group, make in groups.items() for each in make()]


Named = Iterator[tuple[str, Callable[[], Sequence[Any]]]]


def _random(seed: int = 0) -> Any:
    return np.random.RandomState(seed)  # whose streams NumPy has promised to keep


def _normal(dtype: str, *shape: int, seed: int = 0) -> Any:
    return _random(seed).standard_normal(shape).astype(numpy_dtype(dtype))


def _names(file: str, pattern: str) -> list[Any]:
    return re.findall(pattern, Source(file).path.read_text("utf-8"), re.MULTILINE)


def _listed(file: str) -> list[str]:
    return [name for name, home in kernel_sources().items() if home == file]


def _patterns() -> Named:
    def run(name: str, size: int) -> Sequence[Any]:
        table = patterns.table(size, distinct=name.startswith(("copy", "bypass")))
        far, out = upload(np.ones(patterns.GLOBAL_BYTES, np.uint8)), upload(np.zeros(32, np.uint32))
        Kernel(Source("emulator/patterns.cu"), f"pattern_{name}").launch(
            1, 32, upload(table), far, out
        )
        return [far, out]

    for name, size in _names("emulator/patterns.cu", r"^PATTERNS\((\w+), (\d+)"):
        yield name, functools.partial(run, name, int(size))


def _dense_forms() -> Named:
    def floats(dtype: str, words: int, seed: int) -> Any:
        """In each of four thread blocks the exponents spread further, up to the type's ends."""
        kind, rng = numpy_dtype(dtype), _random(seed)
        shape = (4, 256, words * 4 // kind.itemsize)
        wide = {1: 6, 2: 14 if dtype == "float16" else 70, 4: 70}[kind.itemsize]
        spread = np.array([0, 2, wide // 2, wide])[:, None, None] * rng.uniform(-1, 1, shape)
        spread[3, 192:] = -abs(spread[3, 192:]) / 8 - wide
        values = rng.standard_normal(shape) * np.exp2(spread) * (rng.uniform(size=shape) < 0.9)
        return values.astype(kind).view(np.uint32).reshape(1024, words)

    def run(name: str) -> Sequence[Any]:
        inputs = _random().randint(0, 2**32, (1024, 10), np.uint32)
        if dtype := _DENSE.get(name.partition("_")[0]):
            c = floats("float16" if name == "f16_into_f16" else "float32", 4, 1)
            c[896:] = 0
            inputs = np.hstack([floats(dtype, 6, 0), c])
        elif name == "f64":
            inputs = _normal("float64", 1024, 5)
        out = upload(np.zeros((1024, 4), np.uint32))
        Kernel(Source("emulator/mma.cu"), f"dense_{name}").launch(4, 256, upload(inputs), out)
        return [out]

    def software(name: str) -> Sequence[Any]:
        return [probe.launch("twin", name, upload(probe.operands(name)))]

    for name in [*_names("emulator/mma.cu", r"^ONE_MMA\((\w+)"), "f64"]:
        yield name, functools.partial(run, name)
    for name in ("cvt", "mxf8f6f4", "mxf4", "mxf4nvf4"):
        yield f"software {name}", functools.partial(software, name)


@functools.cache
def _parameter_types(file: str) -> dict[str, list[str]]:
    if file.endswith(".py"):
        return {"primer_numba": ["u64", "u64", "f32"]}
    ptx = nvrtc.build(Source(file).path, "compute_90a", []).decode()
    entries = re.findall(r"\.entry (\w+)\(([^)]*)\)", ptx)
    return {name: re.findall(r"\.param \.(\w+)", listed) for name, listed in entries}


def _sass_study() -> Named:
    """These are read for their listings, so any arguments of the right types will do."""

    def run(file: str, name: str) -> Sequence[Any]:
        count = next((n for start, n in _COUNTS.items() if name.startswith(start)), 5)
        scalars = {"u32": np.int32(count), "f32": np.float32(0.75), "f64": np.float64(0.7)}
        arguments = [
            scalars.get(kind, _WIDE_INTEGERS.get(name, {}).get(n))
            for n, kind in enumerate(_parameter_types(file)[name])
        ]
        arrays = {
            n: upload(_random(n).randint(1, 256, 1 << 15).astype(np.float32) / 16)
            for n, given in enumerate(arguments)
            if given is None
        }
        blocks = {"sgemm_naive": 64, "sgemm_shared": 64}.get(name, 1)
        threads = 32 if file.startswith("sass/tensor") or name == "fma_two_products" else 256
        given = (arrays.get(n, scalar) for n, scalar in enumerate(arguments))
        Kernel(Source(file), name).launch(blocks, threads, *given)
        return list(arrays.values())

    for dump in find_study("sass").dumps:
        for name in dump.kernels:
            if not _NOT_COVERED.search(f"{dump.source} {name}"):
                yield name, functools.partial(run, dump.source, name)


def _teaching() -> Named:
    """Those of the opening chapters, and of tuning, that read no clock."""

    def run(file: str, name: str, blocks: int, threads: int, arrays: int, *scalars: Any) -> Any:
        dtype = "float16" if file == "basics/fragments" else "float32"
        given = [upload(_normal(dtype, 8192, seed=n)) for n in range(arrays)]
        Kernel(Source(f"{file}.cu"), name).launch(blocks, threads, *given, *scalars)
        return given

    whole, width = np.int32, np.float32(0.5)
    launches: list[tuple[Any, ...]] = [
        ("basics/threads", "who_am_i", 1, 96, 1),
        ("basics/threads", "double_each", 2, 128, 1, whole(200)),
        ("basics/threads", "x_along_rows", 2, 32, 1, whole(64)),
        ("basics/threads", "x_down_columns", 2, 32, 1, whole(64)),
        ("basics/access", "load_global", 1, 32, 2, whole(3), whole(1)),
        ("basics/access", "load_shared", 1, 32, 2, whole(4)),
        ("basics/access", "load_swizzled", 1, 32, 2, whole(5)),
        ("basics/fragments", "fragments_by_hand", 1, 32, 3),
        ("basics/fragments", "fragments_by_ldmatrix", 1, 32, 3),
        ("basics/timed", "sum_strided", 2, 64, 2, whole(4)),
        *(("basics/timed", f"copy_{n}_in_flight", 2, 64, 2, whole(5000)) for n in (4, 16, 64)),
        ("tuning/density", "density_first", 1, 256, 3, whole(21), width),
    ]
    for launch in launches:
        yield launch[1], functools.partial(run, *launch)


def _quantization() -> Named:
    def rung(file: str, name: str, lanes: int) -> Sequence[Any]:
        x = _normal("float32" if name.endswith("f32") else "bfloat16", 37, 32)
        data, scales = upload(np.zeros((37, 16), np.uint8)), upload(np.zeros(37, np.uint8))
        Kernel(Source(file), name).launch(-(-37 * lanes // 256), 256, upload(x), data, scales, 37)
        return [data, scales]

    def round_trip(format: str, dtype: str, k: int) -> Sequence[Any]:
        q = fp4.quantize(upload(_normal(dtype, 9, k)), format)
        return [q.data, q.scales, fp4.dequantize(q, dtype)]

    def rearranged() -> Sequence[Any]:
        q = fp4.from_gguf(fp4.to_gguf(fp4.quantize(upload(_normal("float32", 9, 96)), "mxfp4")))
        return [fp4.swizzle_scales(q.scales), fp4.to_nvfp4(q).scales, q.data]

    yield "numba", functools.partial(rung, "quantization/first.py", "ladder_numba_f32", 1)
    for step, lanes in {"thread": 1, "warp": 32, "wide": 4, "branchfree": 4}.items():
        for name in (f"ladder_{step}_f32", f"ladder_{step}_bf16"):
            yield name, functools.partial(rung, "quantization/ladder.cu", name, lanes)
    for format in ("mxfp4", "nvfp4"):
        for dtype in ("float32", "float16", "bfloat16"):
            for k in (96, 41):
                yield f"{format} {dtype} {k}", functools.partial(round_trip, format, dtype, k)
    yield "layouts", rearranged


def _attention() -> Named:
    def operands(dim: int) -> list[Any]:
        return [upload(x) for x in _normal("bfloat16", 3, 1, 130, dim)]

    def step(name: str, format: str, threads: int) -> Sequence[Any]:
        tuning = attention_gpu.Tuning("attention/steps.cu", name, threads)
        q, k, v = operands(128)
        return [attention_gpu.attention(q, k, v, format=format, tuning=tuning)]

    def whole_head(format: str, dim: int) -> Sequence[Any]:
        q, k, v = operands(dim)
        return [attention.scaled_dot_product_attention(q, k, v, is_causal=True, format=format)]

    def in_16_bits(rung: str) -> Sequence[Any]:
        return [flash.attention(rung, rung == "lazy", *operands(64))]

    for n, name in enumerate(_listed("attention/steps.cu")):
        yield (
            name,
            functools.partial(step, name, "mxfp4" if n < 2 else "nvfp4", 256 if n < 7 else 128),
        )
    for rung in flash.RUNGS:
        yield f"flash_{rung}", functools.partial(in_16_bits, rung)
    yield "nvfp4 causal", functools.partial(whole_head, "nvfp4", 128)
    yield "mxfp4 causal", functools.partial(whole_head, "mxfp4", 64)
    for format in ("nvfp4", "int8", "fp8"):
        yield f"library {format}", functools.partial(_library_attention, format, format != "nvfp4")


def _library_attention(format: str, portable: bool) -> Sequence[Any]:
    """The end of a prompt, so that its queries take quantized tiles in every format."""
    k, v = (upload(x) for x in _normal("bfloat16", 2, 1, 300, 64))
    q, mask = upload(_normal("bfloat16", 2, 40, 64, seed=1)), Mask(0, from_end=True)
    if format == "int8":
        return [int8.attention(q, k, v, mask, portable=portable)]
    recipe = arguments.recipe(format, None)
    return [library_attention.attention(q, k, v, mask, None, recipe, portable)]


def _matrices(dtype: str, *shapes: tuple[int, ...]) -> list[Any]:
    if dtype == "int8":
        return [_random(n).randint(-8, 8, shape).astype(np.int8) for n, shape in enumerate(shapes)]
    return [_normal(dtype, *shape, seed=n) for n, shape in enumerate(shapes)]


def _gemm() -> Named:
    def variant(chosen: paper.Variant) -> Sequence[Any]:
        a, b = _matrices("float16" if chosen.precision == "fp16" else "int8", *[(1, 256, 256)] * 2)
        return chosen.run(*map(upload, paper.operands(chosen.precision, a, b)))

    def tiled(kernel: Kernel, dtype: str) -> Sequence[Any]:
        a, b = map(upload, _matrices(dtype, (130, 208), (140, 208)))
        return gemm_gpu.run_kernel(kernel, "int32" if dtype == "int8" else dtype, a, b)

    def public(dtype: str, rows: int) -> Sequence[Any]:
        return [gemm.matmul(*map(upload, _matrices(dtype, (rows, 100), (100, 50))))]

    def int8_layer() -> Sequence[Any]:
        (a, a_scales), (b, b_scales) = (
            layer.quantize_rows(upload(x)) for x in _matrices("float16", (40, 336), (76, 336))
        )
        kernel = tiles.choose(find_device(), 40, 76).kernel(gemm_gpu.types("int8"))
        return [layer.rescale(gemm_gpu.run_kernel(kernel, "int32", a, b)[0], a_scales, b_scales)]

    for name, chosen in (paper.VARIANTS | paper.N_BY_K).items():
        yield name, functools.partial(variant, chosen)
    for file in ("gemm/ladder.cu", "gemm/apis.cu"):
        for name in _listed(file):
            dtype = "int8" if "s8" in name else "float16"
            yield (
                name,
                functools.partial(tiled, Kernel(Source(file, gemm_gpu.types(dtype)), name), dtype),
            )
    for dtype, rows in [("bfloat16", 5), ("int8", 13), ("float16", 30)]:
        yield f"matmul {dtype} {rows}", functools.partial(public, dtype, rows)
    yield "int8 layer", int8_layer


def _hopper() -> Named:
    """Kernels on TMA, mbarriers, clusters and wgmma, which only sm_90a has."""

    def there(run: Callable[..., Sequence[Any]], *given: Any) -> Sequence[Any]:
        if find_device().capability != (9, 0):
            raise SetupError("It needs wgmma.")
        return run(*given)

    def product(choice: waves.Choice, dtype: str, row_major_b: bool = False) -> Sequence[Any]:
        a, b = _matrices(dtype, (130, 208), (208, 136) if row_major_b else (136, 208))
        x, w = View.of(upload(a)), View.of(upload(b).T if row_major_b else upload(b))
        c = x.empty((130, 136), "int32" if dtype == "int8" else "float32")
        gemm_gpu.multiply(choice, x, w, c)
        return [c.array]

    def prompt() -> Sequence[Any]:
        w = decode.repack(fp4.quantize(_normal("float32", 40, 320), "nvfp4").to("cuda"))
        x = View.of(upload(_normal("bfloat16", 40, 320, seed=1)))
        out = x.empty((40, 40), x.dtype)
        prefill_gpu.launch(prefill_tilings.on_wgmma(48, 2), 1, w, x, out, None)
        return [out.array]

    top, small = waves.Choice(sm90.Tiling()), sm90.Tiling(64, 64, 12, 1, 16, 1)
    runs: dict[str, tuple[Any, ...]] = {
        **{f"GEMM {dtype}": (product, top, dtype) for dtype in ("float16", "bfloat16", "int8")},
        "GEMM, B row-major": (product, top, "bfloat16", True),
        "GEMM in parts": (product, waves.Choice(small, 2), "bfloat16"),
        "GEMM, fitted": (product, waves.Choice(fitted.Tiling(72, 128, 2)), "bfloat16"),
        "linear for a prompt": (prompt,),
        **{
            f"attention {format}": (_library_attention, format, False) for format in ("int8", "fp8")
        },
    }
    for name, run in runs.items():
        yield name, functools.partial(there, *run)


def _decode() -> Named:
    def operands(format: str, rows: int) -> tuple[Any, Any]:
        q = fp4.quantize(_normal("float32", 37, 1100), format)
        return upload(_normal("bfloat16", rows, 1100, seed=1)), q.to("cuda")

    def gemv(name: str) -> Sequence[Any]:
        return [rungs.gemv(name, *rungs.prepare_gemv(*operands("mxfp4", 1)))]

    def linear(format: str, rows: int, kernel: Kernel | None = None) -> Sequence[Any]:
        x, q = operands(format, rows)
        return [linear_gpu.linear(x, decode.repack(q), how=kernel)]

    def scaled(format: str) -> Sequence[Any]:
        return [rungs.scaled(*rungs.prepare_scaled(*operands(format, 3)))]

    def attend(dim: int, tuning: cache_gpu.Tuning) -> Sequence[Any]:
        q, (k, v) = upload(_normal("bfloat16", 2, 4, dim)), _normal("bfloat16", 2, 2, 2, 150, dim)
        cache = decode.KVCache(2, 2, 160, dim, like=q)
        cache.append(upload(k), upload(v))
        return [cache_gpu.attention(q, cache.stored(), dim**-0.5, tuning)]

    def stack() -> Sequence[Any]:
        shape = model.Shape(layers=1, heads=4, key_heads=2, dim=64, inner=352, vocabulary=200)
        return [model.Stack(shape, decode.repack, decode.linear, context=20, room=1).step()]

    for file in ("decode/ladder.cu", "decode/rules.cu"):
        for name in _names(file, r"^GEMV_KERNEL\((\w+)"):
            yield name, functools.partial(gemv, name)
        for name in _names(file, r"^LINEAR_KERNEL\((\w+)"):
            yield name, functools.partial(linear, "mxfp4", 1, rungs.kernel(name))
    for format, rows in [("mxfp4", 3), ("nvfp4", 20)]:
        yield f"linear {format}", functools.partial(linear, format, rows)
        yield f"block-scaled {format}", functools.partial(scaled, format)
    yield "cache 64", functools.partial(attend, 64, cache_gpu.Tuning())
    yield "cache 128", functools.partial(attend, 128, cache_gpu.Tuning())
    for name in ("rule_plain_cache", "rule_ldcs_cache"):
        yield name, functools.partial(attend, 128, cache_gpu.Tuning("decode/rules.cu", name))
    yield "a layer of the model", stack
