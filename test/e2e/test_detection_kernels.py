"""Sampling images and sifting boxes, against ONNX Runtime."""

import itertools

import numpy as np
from harness.graphs import normal
from tuned_kernels import Nodes, cpu_fixture

any_cpu = cpu_fixture()

CHANNELS_LAST = (0, 2, 3, 1)


def test_grid_sample(any_cpu):
    graph = Nodes()
    channels = itertools.cycle([1, 3, 6, 17, 83])
    outsides = ["zeros", "border", "reflection"]
    for mode, outside, corners in itertools.product(
        ["linear", "nearest", "cubic"], outsides, [0, 1]
    ):
        settings = {"mode": mode, "padding_mode": outside, "align_corners": corners}
        # Beyond the image, ONNX Runtime's cubic mode moves the point, where ONNX moves its taps.
        reach = 0.8 if mode == "cubic" and outside != "zeros" else 1.4
        for order in (None, CHANNELS_LAST):
            image = graph.given(normal(2, next(channels), 6, 9), order)
            grid = np.float32(graph.random.uniform(-reach, reach, (2, 5, 27, 2)))
            graph.add("GridSample", image, grid, **settings)
        if mode != "cubic":
            grid = np.float32(graph.random.uniform(-reach, reach, (2, 3, 4, 7, 3)))
            graph.add("GridSample", normal(2, next(channels), 4, 5, 6), grid, **settings)
    graph.check(any_cpu, tolerance=2e-5)


def test_a_sample_reads_only_the_pixels_that_have_weight(any_cpu):
    graph = Nodes()
    image = np.tile(np.float32([[1, np.nan, 3], [4, 5, np.inf], [7, 8, 9]]), (1, 9, 1, 1))
    grid = np.float32([[[[-1, -1], [0, 0], [np.nan, 0], [1e30, 0], [0, 0.5], [-np.inf, 0]]]])
    (name,) = graph.add("GridSample", image, grid, align_corners=1)
    graph.check(any_cpu, {name: np.tile(np.float32([1, 5, np.nan, 0, 6.5, 0]), (1, 9, 1, 1))})


def test_roi_align(any_cpu):
    graph = Nodes(16)
    channels = itertools.cycle([2, 7, 16, 83, 5])
    coordinates = ["half_pixel", "output_half_pixel"]
    for mode, samples, transformation, order in itertools.product(
        ["avg", "max"], [0, 1, 3], coordinates, [None, CHANNELS_LAST]
    ):
        corners = graph.random.uniform(-6, 30, (5, 2))
        boxes = np.float32(np.hstack([corners, corners + graph.random.uniform(0.2, 30, (5, 2))]))
        graph.add(
            "RoiAlign",
            graph.given(normal(2, next(channels), 14, 17), order),
            boxes,
            graph.random.integers(0, 2, 5),
            mode=mode,
            sampling_ratio=samples,
            spatial_scale=0.5,
            output_height=5 if samples else 2,
            output_width=13 if samples else 3,
            coordinate_transformation_mode=transformation,
        )
    graph.check(any_cpu, tolerance=5e-5)


def test_non_max_suppression(any_cpu):
    graph = Nodes()
    random = graph.random
    for count, most, overlap, centered in itertools.product(
        [1, 17, 700], [0, 3, 40, 2**62], [0.0, 0.5], [0, 1]
    ):
        # On whole coordinates, some overlaps equal the threshold.
        corners, sides = random.integers(0, 24, (2, count, 2)), random.integers(0, 9, (2, count, 2))
        boxes = np.concatenate([corners, sides if centered else corners - sides], 2)
        scores = np.float32(random.integers(-50, 50, (2, 3, count)))
        limits = np.array([most]), np.float32([overlap]), np.float32([-30])
        graph.add(
            "NonMaxSuppression", np.float32(boxes), scores, *limits, center_point_box=centered
        )
    graph.check(any_cpu)


def test_affine_grid(any_cpu):
    graph = Nodes()
    for size, corners in itertools.product([(2, 3, 5, 33), (3, 1, 4, 2, 9)], [0, 1]):
        theta = normal(size[0], len(size) - 2, len(size) - 1)
        graph.add("AffineGrid", theta, graph.constant(size, np.int64), align_corners=corners)
    graph.check(any_cpu, tolerance=1e-5)
