"""Convolutions in each type and format, against NumPy."""

import numpy as np
import pytest
from checks import refused, run_quern_node
from harness.graphs import Builder, normal
from numpy.lib.stride_tricks import sliding_window_view

FORMATS = {
    "NCHW": lambda x: x,
    "NHWC": lambda x: np.moveaxis(x, -3, -1),
    "NCHW4": lambda x: np.moveaxis(x.reshape(*x.shape[:-3], -1, 4, *x.shape[-2:]), -3, -1),
}


def convolve(x, filters):
    """With a filter for each sample if `filters` has five axes."""
    windows = sliding_window_view(np.float64(x), filters.shape[-2:], axis=(2, 3))
    filters = np.broadcast_to(np.float64(filters), (len(x), *filters.shape[-4:]))
    return np.einsum("nchwrs,nkcrs->nkhw", windows, filters)


def spread(x, filters):
    padded = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)])
    return convolve(padded, filters.swapaxes(0, 1)[..., ::-1, ::-1])


def random_bytes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


DIRECTIONS = [("Convolution", convolve), ("ConvolutionBackwardData", spread)]


@pytest.mark.parametrize(("op", "reference"), DIRECTIONS)
@pytest.mark.parametrize("layout", FORMATS)
def test_int8(daemon, op, reference, layout):
    x, filters, arrange = (
        random_bytes(np.int8, 2, 8, 5, 6),
        random_bytes(np.int8, 8, 8, 3, 3),
        FORMATS[layout],
    )
    result = run_quern_node(daemon, op, arrange(x), arrange(filters), format=layout)
    np.testing.assert_array_equal(result, np.int32(arrange(reference(x, filters))), strict=True)


@pytest.mark.parametrize(("op", "reference"), DIRECTIONS)
@pytest.mark.parametrize("compute_mode", ["DEFAULT", "FLOAT32"])
def test_float16_in_nhwc(daemon, op, reference, compute_mode):
    x, filters, arrange = (
        np.float16(normal(1, 40, 4, 5)),
        np.float16(normal(40, 40, 3, 3)),
        FORMATS["NHWC"],
    )
    graph = Builder()
    inputs = {"x": arrange(x), "filters": arrange(filters)}
    for name, array in inputs.items():
        graph.input(name, array.shape, np.float16)
    model = graph.model(
        graph.quern(op, *inputs, name="y", format="NHWC", compute_mode=compute_mode)
    )
    exact = arrange(reference(x, filters))
    daemon.load("half", model, optimize="false")
    np.testing.assert_array_equal(daemon.infer("half", inputs)["y"], np.float16(exact), strict=True)

    # Optimized, it is the float32 result, rounded once.
    daemon.load("half", model)
    result = daemon.infer("half", inputs)["y"]
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, exact, rtol=2**-11, atol=1e-5 * abs(exact).max())


def test_zero_points_scales_and_no_saturation_on_the_way(daemon):
    graph = Builder()
    x = graph.quern("Reinterpret", graph.input("x", [1, 3, 1, 1], np.uint8), scale=0.5)
    shifted = graph.quern("Reinterpret", x, scale=0.5, zero_point=200)
    filters = graph.quern(
        "Reinterpret", graph.constant([[[[-81]], [[-80]], [[127]]]], np.int8), scale=0.25
    )
    plain = graph.quern("Convolution", x, filters)
    padded = graph.quern("TypeCvt", graph.quern("Convolution", shifted, filters, pads=[0, 1, 0, 0]))
    daemon.load("exact", graph.model(plain, padded))
    results = daemon.infer("exact", {"x": np.uint8([210, 198, 234]).reshape(1, 3, 1, 1)})
    assert results[plain].item() == -3132
    assert results[padded].ravel().tolist() == [0, (-810 + 160 + 34 * 127) / 8]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_float_batch_convolution(daemon, dtype, layout):
    x, filters, bias, z = map(
        dtype, (normal(3, 6, 7, 8), normal(3, 5, 6, 3, 2), normal(1, 5, 1, 1), normal(3, 5, 5, 7))
    )
    total = convolve(x, filters) + bias + z
    expected = FORMATS[layout](total * np.clip(total + 3, 0, 6) / 6)
    operands = map(FORMATS[layout], (x, filters, bias, z))
    result = run_quern_node(daemon, "BatchConvBias", *operands, format=layout, activation="H_SWISH")
    np.testing.assert_allclose(result, expected, atol=1e-5, rtol=np.finfo(dtype).eps * 4)


def test_int8_batch_convolution_rounds_ties_to_even(daemon):
    x, filters = random_bytes(np.int8, 2, 8, 9, 9) // 16, random_bytes(np.int8, 2, 4, 8, 3, 3) // 16
    bias, z = np.int32([100, -6, 0, 31]).reshape(1, 4, 1, 1), random_bytes(np.int8, 2, 4, 7, 7)
    graph, inputs, operands = Builder(), {}, []
    for name, array, scale in [
        ("x", x, 0.5),
        ("w", filters, 0.25),
        ("bias", bias, 0.125),
        ("z", z, 0.25),
    ]:
        inputs[name] = FORMATS["NCHW4"](array)
        operands.append(
            graph.quern(
                "Reinterpret", graph.input(name, inputs[name].shape, array.dtype), scale=scale
            )
        )
    output = graph.quern("BatchConvBias", *operands, output_scale=0.5, activation="RELU")
    daemon.load("each", graph.model(output))
    exact = (convolve(x, filters) + bias) / 4 + z / 2
    assert (exact % 2 == 0.5).any()
    expected = FORMATS["NCHW4"](np.int8(np.clip(np.round(exact), 0, 127)))
    np.testing.assert_array_equal(daemon.infer("each", inputs)[output], expected, strict=True)


def test_each_sample_needs_a_filter(daemon):
    with refused("INVALID_ARGUMENT", "[3,6,7,8] and [2,5,6,3,3]"):
        run_quern_node(daemon, "BatchConvBias", normal(3, 6, 7, 8), normal(2, 5, 6, 3, 3))
