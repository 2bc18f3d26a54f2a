import numpy as np
import pytest

import tenon
from graphs import GRAPHS, SIZES, build_case, convolve, dense
from kernels import HOPPER_TILES, MMA_TILES, count, forcing, kernels_of, pose_as
from models import Graph, assert_matches, open_session


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("name", GRAPHS)
def test_matches_onnx_runtime(name, precision, device):
    graph, model = build_case(name)
    assert_matches(model, [graph.feed(**sizes) for sizes in SIZES], device, precision)


def run_forced(wishes, model, feeds, precision):
    """Gives the kernels for the first feed."""
    with forcing(wishes, "cuda") as ran:
        ran += kernels_of(assert_matches(model, feeds, "cuda", precision), feeds[0])
    return ran


def run_cases_forced(wishes, names, precision):
    with forcing(wishes, "cuda") as ran:
        for name in names:
            graph, model = build_case(name)
            feeds = [graph.feed(**sizes) for sizes in SIZES[1:]]
            ran += kernels_of(assert_matches(model, feeds, "cuda", precision), feeds[0])
    return ran


WITH_PRODUCTS = [
    "residual_block",
    "inverted_residual",
    "odd_convolutions",
    "volumes",
    "feed_forward",
    "batched_products",
]


@pytest.mark.parametrize(
    ("family", "precision"),
    [
        ("hopper", "fp16"),
        ("patch", "fp16"),
        ("mma", "fp16"),
        ("dot", "fp16"),
        ("hopper", "tf32"),
        ("patch", "tf32"),
        ("mma", "tf32"),
        ("tiled", "fp32"),
        ("tiled", "bf16"),
        ("cublas", "fp16"),
        ("cublas", "tf32"),
        ("cudnn#", "fp16"),
        ("cudnn+", "fp16"),
        ("cudnn", "tf32"),
    ],
)
def test_each_family_of_kernels(family, precision, gpu):
    run_cases_forced(family, WITH_PRODUCTS, precision)


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize(
    "kernel",
    [f"mma {tile}" for tile in MMA_TILES]
    + [f"hopper {tile}" for tile in HOPPER_TILES]
    + [f"tiled {tile}" for tile in ["64x64", "128x64", "128x128"]],
)
def test_each_tiling_on_sizes_that_fit_no_tile(kernel, precision, gpu):
    graph = Graph()
    image = graph.Relu(convolve(graph, graph.input(3, 192, 19, 23), 192, 264, 3, 3, pads=[1] * 4))
    model = graph.finish(image, graph.Tanh(dense(graph, graph.input(333, 1096), 1096, 280)))
    ran = run_forced(kernel, model, [graph.feed()], precision)
    # Pairs of blocks take plain matrices only.
    assert count(kernel, ran) == (1 if "*" in kernel else 2)


@pytest.mark.parametrize("kernel", ["hopper 128x128*2 g2", "hopper 128x256*2", "hopper 128x64/1"])
def test_blocks_that_take_many_tiles(kernel, gpu):
    graph = Graph()
    model = graph.finish(dense(graph, graph.input(4901, 72), 72, 1032))
    run_forced(kernel, model, [graph.feed()], "fp16")


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize("kernel", ["hopper 64x128/1 g1 deep", "hopper 64x96/3", "hopper 64x32/1"])
def test_a_long_product_with_a_residual(kernel, precision, gpu):
    graph = Graph()
    sums = dense(graph, graph.input(1563, 2056), 2056, 504)
    model = graph.finish(graph.Relu(graph.Add(sums, graph.input(1563, 504))))
    run_forced(kernel, model, [graph.feed()], precision)


@pytest.mark.parametrize("depth", [16, 24, 136])
@pytest.mark.parametrize("tile", ["64x96/1", "128x32/1", "128x128*2 g2", "128x192/1", "256x64/1"])
def test_a_residual_comes_through_the_ring(tile, depth, gpu):
    graph = Graph()
    x = dense(graph, graph.input(4901, 16), 16, 1032)
    y = graph.Relu(graph.Add(dense(graph, graph.input(4901, depth), depth, 1032), x))
    model = graph.finish(dense(graph, y, 1032, 8), dense(graph, x, 1032, 16))
    run_forced(f"hopper {tile}", model, [graph.feed()], "fp16")


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize(
    "tile",
    ["256x160*2 g2", "128x160/1 g2", "192x192/1 g3", "192x192*2 g3", "128x128*2 g2 turns"],
)
def test_warpgroups_with_the_producers_registers(tile, precision, gpu):
    graph = Graph()
    sums = dense(graph, graph.input(4901, 776), 776, 1032)
    model = graph.finish(graph.Relu(graph.Add(sums, graph.input(4901, 1032))))
    run_forced(f"hopper {tile}", model, [graph.feed()], precision)


@pytest.mark.parametrize(
    ("tile", "precision"),
    [("128x256/3", "fp16"), ("256x160/2", "tf32"), ("192x192/4", "bf16"), ("128x160/6", "fp16")],
)
def test_large_tiles_that_share_a_deep_product(tile, precision, gpu):
    graph = Graph()
    sums = convolve(graph, graph.input(1, 520, 23, 25), 520, 408, 3, 3, pads=[1] * 4)
    y = graph.Relu(graph.Add(graph.Transpose(sums, perm=[0, 2, 3, 1]), graph.input(1, 23, 25, 408)))
    run_forced(f"hopper {tile}", graph.finish(y), [graph.feed()], precision)


ATTENTION_TILES = {
    56: [
        "128x128",
        "256x128",
        "192x128",
        "128x112",
        "256x112",
        "128x80",
        "64x128",
        "64x112",
        "64x64",
    ],
    104: ["128x128", "192x64", "64x64"],
}


@pytest.mark.parametrize(
    ("kernel", "features", "precision"),
    [
        (f"hopper attention {tile}", size, "fp16")
        for size, tiles in ATTENTION_TILES.items()
        for tile in tiles
    ]
    + [("hopper attention 128x128", 64, "bf16"), ("flash 64x32", 104, "tf32")]
    + [
        (f"flash {tile}", 56, precision)
        for tile in ["64x64", "128x64", "32x64", "64x32"]
        for precision in ["fp16", "tf32"]
    ],
)
def test_each_attention_on_sizes_that_fit_no_tile(kernel, features, precision, gpu):
    graph = Graph()
    q = graph.Mul(graph.input("n", 7, "queries", features), 2 * features**-0.5)
    k, v = (graph.input("n", 7, "keys", features) for _ in range(2))
    scores = graph.MatMul(q, graph.Transpose(k, perm=[0, 1, 3, 2]))
    padding = graph.Where(
        graph.input("n", 1, 1, "keys", dtype=bool), 0.0, float(np.finfo(np.float32).min)
    )
    masked = graph.Add(graph.MatMul(graph.Neg(q), graph.Transpose(k, perm=[0, 1, 3, 2])), padding)
    model = graph.finish(*(graph.MatMul(graph.Softmax(x), v) for x in (scores, masked)))
    # The second has more jobs than blocks, and rows whose keys are all masked.
    feeds = [graph.feed(n=2, queries=333, keys=411), graph.feed(n=81, queries=70, keys=3)]
    ran = run_forced(kernel, model, feeds, precision)
    assert count(kernel, ran) == 2


@pytest.mark.parametrize(
    ("architecture", "precision", "product", "attention"),
    [
        (70, "fp16", "mma", "flash"),
        (70, "tf32", "tiled", "fma attention"),
        (75, "fp16", "mma", "flash"),
        (75, "tf32", "tiled", "fma attention"),
        (80, "fp16", "mma", "flash"),
        (80, "tf32", "mma", "flash"),
    ],
)
def test_the_kernels_of_older_gpus(architecture, precision, product, attention, gpu, monkeypatch):
    pose_as(architecture, monkeypatch)
    names = [*WITH_PRODUCTS, "attention", "attention_with_empty_rows"]
    ran = run_cases_forced(f"-cublas,-cudnn,{product}", names, precision)
    assert count(attention, ran) > 0 and count(("hopper", "patch"), ran) == 0
    assert product == "mma" or count(("mma", "flash"), ran) == 0


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_epilogues_that_magnify_rounding_cost_no_kernel_its_place(precision, gpu, capfd):
    graph = Graph()
    y = [dense(graph, graph.input(1024, 256), 256, 256) for _ in range(3)]
    model = graph.finish(graph.Greater(y[0], 0.3), graph.Reciprocal(y[1]), graph.Log(y[2]))
    assert count("dot", kernels_of(open_session(model, gpu, precision), graph.feed())) == 0
    assert "no other kernel confirms" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("tile", "channels"),
    [
        ("128x64 g3", 24),
        ("64x64 g3", 64),
        ("128x64 g2", 8),
        ("64x128 g2", 32),
        ("64x64 g2", 128),
        ("128x32 g3", 96),
        ("64x32 g4", 16),
        ("256x32 g2", 32),
        ("64x32 g2", 136),
    ],
)
def test_each_patch_on_sizes_that_fit_no_patch(tile, channels, gpu):
    graph = Graph()
    x = convolve(graph, graph.input(3, channels, 109, 123), channels, 136, 3, 3, pads=[1, 0, 1, 2])
    model = graph.finish(graph.MaxPool(graph.Tanh(x), kernel_shape=[2, 2]))
    run_forced(f"patch {tile}", model, [graph.feed()], "fp16")


def test_rows_past_a_dynamic_end_are_not_stored(gpu):
    graph = Graph()
    y = dense(graph, graph.input("n", 197, 768), 768, 2304)
    model = graph.finish(graph.Slice(y, [0], [64], [2]), graph.ReduceMax(y, [1]))
    run_forced("mma 128x64", model, [graph.feed(n=1)], "fp16")


def test_empty_tensors(device):
    graph = Graph()
    x = graph.input("n", 8)
    model = graph.finish(
        graph.Concat(graph.Softmax(x), graph.input(2, 8), axis=0),
        graph.ReduceSum(x, [0]),
        dense(graph, x, 8, 4),
    )
    assert_matches(model, [graph.feed(n=0), graph.feed(n=3), graph.feed(n=0)], device)


@pytest.mark.parametrize(
    ("operator", "bad", "message"),
    [
        ("Gather", 100, "out of range"),
        ("Gather", -101, "out of range"),
        ("Div", 0, "division by zero"),
    ],
)
def test_a_bad_element_is_an_error_and_the_next_run_is_right(operator, bad, message, device):
    graph = Graph()
    numbers = np.arange(100)
    session = open_session(
        graph.finish(getattr(graph, operator)(numbers, graph.input(100, dtype=np.int64))), device
    )
    with pytest.raises(tenon.Error, match=f"{operator}0.*{message}"):
        session.run({"x0": np.where(numbers == 37, bad, 1)})
    (result,) = session.run({"x0": np.ones(100, np.int64)}).values()
    assert np.array_equal(result, np.ones(100) if operator == "Gather" else numbers)
