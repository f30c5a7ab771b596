import re
from dataclasses import replace

import numpy as np
import pytest

from lockgrad import einsum
from lockgrad.backends.cpu import target
from lockgrad.backends.cpu.codegen import emit_kernel, grain
from lockgrad.backends.cpu.codegen.matmul import strip_length
from lockgrad.backends.cpu.codegen.runtime import runtime_functions
from lockgrad.backends.cpu.codegen.sections import choose_sections
from lockgrad.backends.cpu.codegen.tiles import in_each_line
from lockgrad.backends.cpu.codegen.tiling import choose_tiling
from lockgrad.nn import functional
from tests.engine.backends.cpu.assembly import assembly
from tests.modes import (
    as_step,
    assert_modes_agree,
    assert_same_bits,
    every_cpu,
    named,
    normal,
    run,
    schedule_of,
    with_gradients,
)
from tests.training_steps import cnn, gpt, training_step

SHAPES = {
    "ragged": (13, 67, 7),
    "narrow": (301, 3, 10),
    "in blocks": (10, 9, 5001),
    "by columns": (40, 333, 257),
    "sections of an odd sum": (35, 150, 1801),
    "sections on every axis": (301, 201, 258),
    "one section of the sum": (131, 400, 66),
    "a short sum in long rows": (271, 515, 5),
    "packed": (31, 150, 1801),
}


@every_cpu
@pytest.mark.parametrize("formula", ["mk,kn->mn", "km,kn->mn", "mk,nk->nm"])
@pytest.mark.parametrize("name", SHAPES)
def test_a_product_with_a_short_and_a_long_epilogue(name, formula, cpu_target):
    sizes = dict(zip("mnk", SHAPES[name], strict=True))
    left, right, result = ([sizes[label] for label in term] for term in re.split(",|->", formula))

    def products(a, b, bias):
        return [einsum(formula, a, b) + bias, functional.gelu(einsum(formula, a * 2, b) + bias)]

    arrays = normal(*left), normal(*right, seed=1), normal(result[-1])
    plain, _ = assert_modes_agree(products, *arrays, cpu_target=cpu_target)
    np.testing.assert_allclose(plain, np.einsum(formula, *arrays[:2], dtype=float) + arrays[2], atol=1e-3)


def test_sections_change_no_bit():
    left, right = normal(70, 300), normal(300, 210, seed=1)
    (whole,), (few_rows,) = (run(lambda a, b: a @ b, rows, right, mode="static") for rows in (left, left[:9]))
    assert_same_bits([whole[:9]], [few_rows])


@pytest.mark.parametrize(("length", "width"), [(65, 10), (66, 50), (131, 200)])
def test_sequences_of_an_odd_length_are_shared_one_by_one(length, width):
    def layers(x, first, second):
        return functional.gelu(x @ first) @ second

    arrays = normal(9, length, 300), normal(300, width, seed=1) / 16, normal(width, 300, seed=2) / 16
    schedule = schedule_of(layers, *arrays)
    assert {grain(launch.kernel, target.named("avx2")) for launch in schedule.launches} == {1}
    assert_modes_agree(layers, *arrays)


def test_threads_take_the_columns_of_a_vocabularys_gradient():
    def gradient(features, logits):
        return einsum("btd,btv->dv", features, logits)

    arrays = normal(8, 5, 20), normal(8, 5, 5001)
    assert [launch.kernel.rows for launch in schedule_of(gradient, *arrays).launches] == [5001]
    assert_modes_agree(gradient, *arrays)


PRODUCTS = {
    "matrices": (lambda a, b: a @ b, (77, 150), (150, 91)),
    "batches": (lambda a, b: einsum("nmi,mio->nmo", a, b), (45, 3, 50), (3, 50, 70)),
    "a convolution": (functional.conv2d, (3, 26, 9, 8), (50, 26, 3, 3)),
    "a convolution in blocks": (functional.conv2d, (9, 3, 23, 21), (50, 3, 3, 3)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", PRODUCTS)
def test_the_sizes_of_the_caches_change_no_bit(name, dtype, monkeypatch):
    product, *shapes = PRODUCTS[name]
    arrays = [normal(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]
    expected = run(with_gradients(product), *arrays, mode="static")
    small = replace(target.host(), caches=target.Caches(4096, 32768))
    monkeypatch.setattr(target, "named", lambda name: small)
    assert_modes_agree(with_gradients(product), *arrays)
    assert_same_bits(run(with_gradients(product), *arrays, mode="static"), expected)


class WideHost(target.Target):
    """AVX-512's lanes, tiles and masks, which LLVM spells in the instructions of any host."""

    vector_bytes, registers, has_mask_registers = 64, 32, True


@pytest.mark.parametrize(("length", "depth", "width"), [(67, 13, 19), (13, 300, 131)])
def test_the_tiles_of_avx512_on_any_host(length, depth, width, monkeypatch):
    wide = WideHost(*target.host().machine, target.Caches(4096, 32768))
    monkeypatch.setattr(target, "named", lambda name: wide)
    assert_modes_agree(with_gradients(lambda a, b: a @ b), normal(3, length, depth), normal(depth, width))


def sections_of(formula, left, right, caches):
    schedule = schedule_of(lambda a, b: einsum(formula, a, b), normal(*left), normal(*right))
    (loop,) = (launch.kernel for launch in schedule.launches if launch.kernel.product)
    tiling = choose_tiling(loop, target.named("avx2"))
    return loop, tiling, choose_sections(loop, tiling, caches)


@pytest.mark.parametrize("caches", [target.Caches(32 << 10, 256 << 10), target.Caches(48 << 10, 1 << 20)])
@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [("km,kn->mn", (1000, 1024), (1000, 512)), ("bkm,bkn->bmn", (2, 1000, 1024), (2, 1000, 512))],
)
def test_a_weights_gradient_is_packed_into_a_good_part_of_each_cache(formula, left, right, caches):
    loop, tiling, sections = sections_of(formula, left, right, caches)
    term_bytes = 4 * sections.sides[loop.reduced[-1]]
    assert sections.packs_left
    assert sections.packs_right
    assert term_bytes * tiling.columns / caches.first < 0.8
    assert min(sections.sides[loop.reduced[-1]], sections.sides[tiling.row_axis]) >= 120
    assert 0.15 < term_bytes * sections.sides[tiling.row_axis] / caches.second < 0.3
    assert sections.fetches_next_panel


@pytest.mark.parametrize("stride", [300, 1024, 15001])
@pytest.mark.parametrize("width", [16, 24, 32])
def test_a_panel_is_prefetched_in_every_line_that_it_touches(width, stride):
    offsets = in_each_line(width, stride, np.dtype(np.float32))
    for start in (row * stride + panel * width for row in range(16) for panel in range(2)):
        assert {(start + each) // 16 for each in offsets} == {(start + each) // 16 for each in range(width)}


def test_packed_strips_of_any_length_start_in_different_sets():
    for terms in range(1, 600):
        assert terms < strip_length(terms) <= terms + 8
        assert len({strip * strip_length(terms) * 16 // 64 % 64 for strip in range(32)}) == 32


@pytest.mark.parametrize(("batch", "width", "early"), [(16, 2048, True), (256, 2048, False), (16, 64, False)])
def test_a_small_batch_prefetches_large_weights_a_tile_early(batch, width, early):
    _, _, sections = sections_of("km,kn->mn", (batch, 1024), (batch, width), target.Caches())
    assert sections.fetches_next_tile == early


def test_a_batch_of_128_rows_packs_each_weight_once():
    _, tiling, sections = sections_of("mk,kn->mn", (128, 700), (700, 300), target.Caches())
    assert tiling.row_axis not in sections.cut


def test_a_small_product_is_neither_cut_nor_packed():
    _, _, sections = sections_of("km,kn->mn", (64, 64), (64, 64), target.Caches())
    assert not (sections.cut or sections.packs_left or sections.packs_right or sections.fetches_next_panel)


@pytest.mark.parametrize(
    ("formula", "left", "right"), [("km,kn->mn", (128, 64), (128, 64)), ("mk,kn->mn", (90, 75), (75, 75))]
)
def test_a_small_panel_is_packed_if_it_crowds_the_cache_or_straddles_its_lines(formula, left, right):
    _, _, sections = sections_of(formula, left, right, target.Caches())
    assert sections.packs_right
    assert not (sections.cut or sections.packs_left)


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("neon", r"fmla(\.4s\s+v\d+|\s+v\d+\.4s)"),
        ("avx2", r"vfmadd\d+ps.*%ymm"),
        ("avx512", r"vfmadd\d+ps.*%zmm"),
    ],
)
def test_the_code_for_each_cpu_is_vectorized(name, instruction):
    schedule = schedule_of(lambda a, b: functional.gelu(a @ b).softmax(), normal(64, 128), normal(128, 96))
    chosen = target.named(name)
    codes = [
        assembly([emit_kernel(launch.kernel, "kernel", chosen)], chosen) for launch in schedule.plan.launches
    ]
    matmul, _, exponentials, *_ = (len(re.findall(instruction, code)) for code in codes)
    assert matmul >= 12
    assert exponentials >= 6


@pytest.mark.slow
def test_whole_steps_and_the_runtime_compile_for_aarch64():
    neon, ids = target.named("neon"), np.zeros((4, 64), int)
    schedules = [
        schedule_of(training_step(cnn()), normal(64, 1, 28, 28), ids[0]),
        schedule_of(training_step(gpt(1)), ids, ids),
    ]
    kernels = {launch.kernel for schedule in schedules for launch in schedule.plan.launches}
    functions = [emit_kernel(kernel, f"kernel{number}", neon) for number, kernel in enumerate(kernels)]
    code = assembly([*functions, *runtime_functions(neon)], neon)
    assert len(re.findall(r"^_?kernel\d+:", code, re.MULTILINE)) == len(kernels)
    assert "FPCR" in code


@pytest.mark.parametrize("width", [9, 10, 12, 15, 300])
def test_a_ragged_end_takes_no_masked_store_under_avx2(width):
    schedule = schedule_of(lambda a, b: (a @ b).softmax(), normal(40, 10), normal(10, width))
    avx2 = target.named("avx2")
    for kernel in (launch.kernel for launch in schedule.launches if width in launch.kernel.shape):
        code = assembly([emit_kernel(kernel, "kernel", avx2)], avx2)
        assert not re.search(r"vmaskmovps\s+%", code)


@every_cpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [24, 43, 96])
def test_a_long_epilogue_looks_up_pads_and_compares_in_whole_rows(width, dtype, cpu_target):
    def product(a, b, table, ids, edge):
        result = functional.gelu(a @ b) + table[ids] + functional.pad(edge, (1, 2, 3, 0))
        return [result, result.sin() > edge[0, 0]]

    shapes = (11, 20), (20, width), (5, width), (8, width - 3)
    a, b, table, edge = (normal(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes))
    assert_modes_agree(product, a, b, table, np.arange(11) % 5, edge, cpu_target=cpu_target)


def test_a_long_epilogue_is_written_once_for_a_whole_row_of_the_tile():
    step = as_step(lambda a, b: (a @ b).sigmoid().sqrt(), threads=1, cpu_target="avx2")
    code = step.sources(**named([normal(8, 20), normal(20, 24)]))["step.ll"]
    assert re.findall(r"call <(\d+) x float> @llvm.sqrt", code) == ["24"]


@pytest.mark.parametrize(("width", "multiply_adds"), [(9, 9), (10, 10), (12, 12)])
def test_eight_rows_of_a_narrow_product_waste_no_lane(width, multiply_adds):
    step = as_step(lambda a, b: a @ b, threads=1, cpu_target="avx2")
    code = step.sources(**named([normal(64, 10), normal(10, width)]))["step.ll"]
    assert code.count("call <8 x float> @llvm.fmuladd") == multiply_adds


@every_cpu
@pytest.mark.parametrize(
    ("depth", "dtype", "widths"),
    [(7, np.float32, (5, 9, 19)), (700, np.float64, (6,)), (1500, np.float32, (10,))],
)
def test_rows_that_share_a_vector_get_the_bits_of_a_wide_product(depth, dtype, widths, cpu_target):
    def products(a, b):
        return [a @ b, *(a @ b[:, :width] for width in widths)]

    left, right = normal(43, depth, dtype=dtype), normal(depth, 32, seed=1, dtype=dtype)
    left[5, 1] = np.nan
    wide, *narrow = run(products, left, right, mode="static", cpu_target=cpu_target)
    assert_same_bits(narrow, [wide[:, :width] for width in widths])
