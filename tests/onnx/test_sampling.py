"""GridSample, RoiAlign and MaxRoiPool are one step each, at any size."""

import numpy as np
import pytest

from kernels import kernels_of
from models import Graph, assert_matches, assert_node_matches, open_session, operations, single_node


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(mode, padding, aligned, device):
    settings = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    # ONNX Runtime moves a cubic sample into the image before it takes its taps.
    grid = normal(2, 5, 3, 2) if mode != "cubic" else np.tanh(normal(2, 5, 3, 2)) * 0.8
    assert_node_matches(device, "GridSample", normal(2, 20, 6, 7), grid, **settings)


REGIONS = np.float32(
    [
        [1.3, 0.4, 9.1, 7.7],
        [-3.1, -4.2, 4.3, 30.4],
        [5.1, 5.2, 5.3, 5.4],
        [-70.3, -90.1, 81.2, 95.3],
    ]
)


@pytest.mark.parametrize("ratio", [0, 2, 3])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, coordinates, ratio, device):
    assert_node_matches(
        device,
        "RoiAlign",
        normal(2, 12, 7, 9),
        REGIONS,
        np.int64([1, 0, 1, 0]),
        mode=mode,
        coordinate_transformation_mode=coordinates,
        sampling_ratio=ratio,
        output_height=3,
        output_width=2,
        spatial_scale=0.9,
    )


def test_max_roi_pool(device):
    regions = np.hstack([np.float32([[1], [0], [1], [0]]), REGIONS])
    assert_node_matches(device, "MaxRoiPool", normal(2, 12, 7, 9), regions, pooled_shape=[3, 2])


@pytest.mark.parametrize("extent", [1e12, 3e38, np.inf, np.nan])
def test_a_boundless_region_ends_and_averages_to_zero(extent, device):
    regions = np.float32([[-extent, -extent, extent, extent]])
    model, feed = single_node("RoiAlign", normal(1, 2, 4, 4), regions, [0])
    (found,) = open_session(model, device).run(feed).values()
    np.testing.assert_allclose(found, 0, atol=1e-12)


def test_a_region_of_a_missing_image_is_an_error(device):
    model, feed = single_node("RoiAlign", normal(2, 2, 4, 4), REGIONS[:1], np.int64([2]))
    with pytest.raises(Exception, match="out of range"):
        open_session(model, device).run(feed)


def test_a_large_constant_grid_keeps_its_digits(device):
    graph = Graph()
    image = graph.Conv(graph.input(1, 8, 2, 2000), graph.weight(8, 8, 1, 1))
    model = graph.finish(graph.GridSample(image, np.tanh(normal(1, 3, 3000, 2))))
    assert_matches(model, [graph.feed()], device, "fp16")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_sampling_between_convolutions_moves_no_axes(precision, device):
    graph = Graph()
    x = graph.Conv(graph.input("n", 8, 9, 11), graph.weight(16, 8, 1, 1))
    warped = graph.Relu(graph.GridSample(x, graph.input("n", 4, 5, 2)))
    model = graph.finish(graph.Conv(warped, graph.weight(8, 16, 1, 1)))
    steps = operations(model, precision)
    assert steps[steps.index("grid_sample") - 1] != "transpose"
    feeds = [graph.feed(n=n) for n in (2, 0)]
    session = assert_matches(model, feeds, device, precision)
    assert not any("reference" in kernel for kernel in kernels_of(session, feeds[0]))
