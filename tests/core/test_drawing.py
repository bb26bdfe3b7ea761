"""The core's drawing, against plain NumPy. The portable build draws every case too, and must give the same bits."""

import numpy as np
import pytest
import references
from hypothesis import given
from hypothesis import strategies as st

from mixfeed._core import portable

seeds = st.integers(0, 2**32)
dtypes = st.sampled_from(["uint8", "uint8", "uint8", "uint16", "float32"])


def drawn(core, out, add):
    """``out`` after the commands that ``add(program, destination)`` gives."""
    results = []
    for build in (core, portable):
        program = build.Program()
        program.begin_row(0, 0)
        results.append(out.copy())
        add(program, program.destination(results[-1]))
        assert program.run(None) is None
    assert results[0].tobytes() == results[1].tobytes()
    return results[0]


def white(dtype):
    return 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max


def noise(rng, dtype, channels, height, width):
    """In the middle of the range, so that no filter's overshoot is clipped. It may be interleaved."""
    values = (rng.uniform(0.3, 0.7, (height, width, channels)) * white(dtype)).astype(dtype).transpose(2, 0, 1)
    return values if rng.random() < 0.5 else values.copy()


def random_axis(rng, length, only_crops):
    low, high = sorted(rng.choice(length + 1, 2, replace=False).tolist())
    count = high - low if only_crops else int(rng.integers(1, 100))
    return int(rng.integers(3)), count, float(low), (high - low) / count, low, high, bool(rng.integers(2))


def random_window(rng, height, width, filter):
    """A window, the size of its output, and its content."""
    is_transposed, only_crops = (rng.random(2) < 0.25).tolist()
    y, x = (random_axis(rng, length, only_crops) for length in ((width, height) if is_transposed else (height, width)))
    size = y[0] + y[1] + 1, x[0] + x[1] + 1
    return (y, x, is_transposed, filter), size, np.s_[:, y[0] : size[0] - 1, x[0] : size[1] - 1]


@pytest.mark.parametrize("filter", range(4))
@given(seeds, dtypes, st.sampled_from([1, 3, 3, 5]))
def test_a_window_shows_its_source_and_leaves_its_padding(core, filter, seed, dtype, channels):
    rng = np.random.default_rng(seed)
    values = noise(rng, dtype, channels, int(rng.integers(1, 120)), int(rng.integers(1, 400)))
    window, size, content = random_window(rng, *values.shape[1:], filter)
    expected = np.zeros((channels, *size))
    expected[content] = references.through_window(values, window)
    out = drawn(core, expected.astype(dtype) * 0, lambda p, out: p.draw(p.source(values), out, window, None))
    # uint8 is rounded after each of the two passes, as in Pillow, and the second may magnify the first's error.
    assert abs(out - expected).max() <= {"uint8": [0, 1.01, 1.2, 1.3][filter], "uint16": 0.501, "float32": 1e-6}[dtype]


@given(seeds, st.sampled_from(["uint8", "uint16", "int32", "int64"]))
def test_labels_go_through_their_table(core, seed, dtype):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 12, (1, 30, 40)).astype(dtype)
    table = rng.integers(-100, 2**40, 8)
    window, size, content = random_window(rng, 30, 40, 0)
    out = drawn(core, np.zeros((1, *size), np.int64), lambda p, out: p.draw(p.source(values), out, window, table))
    assert np.array_equal(out[content], references.through_window(np.append(table, range(8, 12))[values], window))


@given(seeds)
def test_run_lengths_are_drawn_as_their_mask_would_be(core, seed):
    rng = np.random.default_rng(seed)
    mask = (rng.random((9, 11)) < rng.random()).repeat(7, axis=0).repeat(5, axis=1)
    window, size, content = random_window(rng, *mask.shape, 0)
    counts = references.compressed_runs(mask)
    out = drawn(core, np.zeros((1, *size), bool), lambda p, out: p.draw_runs(counts, *mask.shape, out, window))
    assert np.array_equal(out[content], references.through_window(mask[None], window))
    assert out.sum() == out[content].sum()


@pytest.mark.parametrize("filter", range(3))
@given(seeds, dtypes, st.sampled_from([1, 3, 5]), st.booleans())
def test_a_warp_shows_its_source_where_that_is(core, filter, seed, dtype, channels, antialiases):
    rng = np.random.default_rng(seed)
    values = noise(rng, dtype, channels, *rng.integers(1, 30, 2).tolist())
    matrix = 2 * np.tanh(rng.normal(size=(2, 2)) / 2)  # no whole numbers, which put centres exactly on the edge
    inverse = np.column_stack([matrix, np.divide(values.shape[:0:-1], 2) - matrix @ (10, 8)])
    expected, is_drawn = references.through_warp(values, inverse, (17, 21), filter, antialiases)
    warp = (*inverse[0], 0, values.shape[2]), (*inverse[1], 0, values.shape[1]), (0, 17, 0, 21), filter, antialiases
    out = drawn(core, np.zeros((channels, 17, 21), dtype), lambda p, out: p.warp(p.source(values), out, warp, None))
    assert abs(out - expected * is_drawn).max() <= {"uint8": 0.55, "uint16": 0.501, "float32": 1e-6}[dtype]


@pytest.mark.parametrize("operation", range(12), ids=[case[0].__name__ for case in references.OPERATIONS])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [1, 3])
def test_colour_operations(core, operation, dtype, channels):
    values = (np.random.default_rng(0).uniform(0.02, 0.98, (channels, 19, 71)) * white(dtype)).astype(dtype)
    reference, *parameters = references.OPERATIONS[operation]
    expected = reference(values.astype(float) / white(dtype), *parameters).clip(0, 1) * white(dtype)
    out = drawn(core, values, lambda program, out: program.recolour(out, operation, parameters))
    if dtype == "uint8" and reference is references.posterize:  # levels keep their high bits
        expected = values & 0xE0
    assert abs(out - expected).max() <= {"uint8": 1.4, "uint16": 0.501, "float32": 1e-6}[dtype]


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_padding_modes(core, mode):
    values = noise(np.random.default_rng(0), "uint16", 2, 3, 4)
    margins = (0, 0), (7, 2), (1, 9)
    number = ["constant", "edge", "reflect", "symmetric"].index(mode)
    out = drawn(core, np.pad(values, margins), lambda program, out: program.extend(out, (7, 10, 1, 5), number))
    assert np.array_equal(out, np.pad(values, margins, mode))


@given(seeds, dtypes)
def test_conversion_to_single_precision(core, seed, dtype):
    values = noise(np.random.default_rng(seed), dtype, 2, 5, 45)
    conversion = [3.5, 100], [58.4, 0.3], [], 0
    out = drawn(core, np.zeros((2, 5, 45), "f"), lambda p, out: p.convert(p.source(values), out, conversion))
    shifts, divisors = np.float32(conversion[:2])[..., None, None]
    assert np.array_equal(out, (values.astype("f") - shifts) / divisors)


def test_conversion_to_half_precision_rounds_to_even(core):
    patterns = np.arange(2**19, dtype=np.uint32)[:, None] << 13 | np.uint32([0, 0xFFF, 0x1000, 0x1001])
    values = patterns.view("f").reshape(1, 1024, -1)
    values = np.where(np.isnan(values), 0, values)

    def converted(precision):
        conversion = [0], [1], [], precision
        return drawn(core, np.zeros(values.shape, "H"), lambda p, out: p.convert(p.source(values), out, conversion))

    with np.errstate(over="ignore"):
        assert np.array_equal(converted(1).view(np.float16), values.astype(np.float16))
    assert np.array_equal(converted(2), np.rint(values.view(np.uint32) / 2**16))


@given(seeds, dtypes)
def test_blending_and_pasting(core, seed, dtype):
    rng = np.random.default_rng(seed)
    own, other = (noise(rng, dtype, 3, 6, 37).copy() for _ in range(2))
    mask = rng.random((1, 6, 37)) < 0.5
    blended = drawn(core, own, lambda program, out: program.blend(program.source(other), out, 0.3))
    assert abs(blended - (0.3 * own + 0.7 * other)).max() <= (1e-6 if dtype == "float32" else 0.51)
    pasted = drawn(core, own, lambda program, out: program.paste(program.source(other), program.source(mask), out))
    assert np.array_equal(pasted, np.where(mask, other, own))


WHOLE = (0, 8, 0.0, 1.0, 0, 8, False)


@pytest.mark.parametrize(
    "add",
    [
        lambda p, source, out: p.draw(source, out, ((1, *WHOLE[1:]), WHOLE, False, 1), None),
        lambda p, source, out: p.draw(source, out, (WHOLE, (0, 8, 0.0, 1.0, 0, 9, False), False, 1), None),
        lambda p, source, out: p.draw(source, out, (WHOLE, (0, 8, np.nan, 1.0, 0, 8, False), False, 1), None),
        lambda p, source, out: p.draw(out, source, (WHOLE, WHOLE, False, 1), None),
        lambda p, source, out: p.draw(9, out, (WHOLE, WHOLE, False, 1), None),
        lambda p, source, out: p.warp(source, out, ((1, 0, 0, 0, 9), (0, 1, 0, 0, 8), (0, 8, 0, 8), 1, True), None),
        lambda p, source, out: p.warp(source, out, ((1, 0, 0, 0, 8), (0, 1, 0, 0, 8), (0, 9, 0, 8), 1, True), None),
        lambda p, source, out: p.fill(out, (0, 9, 0, 8), [0]),
        lambda p, source, out: p.fill(out, (0, 0, 0, 0), [0, 0]),
        lambda p, source, out: p.extend(out, (4, 4, 0, 8), 1),
        lambda p, source, out: p.recolour(out, 10, [0, 1, 3]),
        lambda p, source, out: p.convert(source, out, ([0] * 3, [1] * 3, [], 0)),
        lambda p, source, out: p.blend(p.canvas(0, 3, 8, 7), out, 0.5),
        lambda p, source, out: p.paste(source, p.canvas(0, 1, 7, 8), out),
    ],
)
def test_a_command_that_leaves_its_arrays_is_refused_when_it_is_added(core, add):
    program = core.Program()
    program.begin_row(0, 0)
    source, out = np.zeros((2, 3, 8, 8), np.uint8)
    with pytest.raises(ValueError):
        add(program, program.source(source), program.destination(out))


def test_a_picture_is_asked_for_once_and_only_as_far_as_it_is_read(core):
    program = core.Program()
    program.begin_row(4, 77)
    picture = program.picture(1, 100, 100, False)
    outs = np.zeros((2, 1, 8, 8), np.uint8)
    for out, top in zip(outs, (10, 30)):
        rows = 0, 8, float(top), 1.0, 0, 100, False
        program.draw(picture, program.destination(out), (rows, (0, 8, 5.0, 1.0, 0, 100, False), False, 1), None)
    heartbeat = np.zeros(6, np.int64)
    assert program.run(heartbeat) == (picture, 10, 38, 5, 13, 1)
    assert heartbeat[3:5].tolist() == [4, 77]

    pixels = noise(np.random.default_rng(0), "uint8", 1, 28, 8)
    with pytest.raises(ValueError, match="do not cover"):
        program.supply(pixels[:, 1:], 11, 5, 1)
    program.supply(pixels, 10, 5, 1)
    assert program.run(heartbeat) is None
    assert np.array_equal(outs, [pixels[:, :8], pixels[:, 20:]])
