"""Recurrent layers, counted loops and branches on shapes, in the caller's own CUDA graph."""

import numpy as np
import pytest

import accuracy
import tenon
import tenon.tensorrt as trt
from loop_graphs import CAPTURABLE, build_loop
from models import Graph
from recurrent_graphs import add_layer


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def build_case(name):
    if name in CAPTURABLE:
        return build_loop(name)
    graph = Graph()
    return graph, graph.finish(*add_layer(graph, "lstm", int(name.split()[1]), "bidirectional"))


def assert_replays(torch, graph, model, enqueue):
    """`enqueue` takes the input, the outputs by name, and the stream."""
    oracle, stream = accuracy.Oracle(model), torch.cuda.Stream()
    feeds = [graph.feed(n=9, h=6) for _ in range(3)]
    x = torch.from_numpy(feeds[0]["x0"]).cuda()
    outputs = {name: torch.from_numpy(y).cuda() for name, y in oracle.run(feeds[0]).items()}
    torch.cuda.synchronize()
    enqueue(x, outputs, stream.cuda_stream)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, stream=stream):
        enqueue(x, outputs, stream.cuda_stream)
    for feed in feeds[1:]:
        x.copy_(torch.from_numpy(feed["x0"]))
        captured.replay()
        found = {name: y.cpu().numpy() for name, y in outputs.items()}
        assert accuracy.error(found, oracle.run(feed)) < 1e-2


@pytest.mark.parametrize("name", ["lstm 64", "lstm 600", *CAPTURABLE])
def test_a_session_is_captured(name, torch):
    graph, model = build_case(name)
    session = tenon.build(model).session("cuda")
    assert_replays(torch, graph, model, lambda x, *rest: session.enqueue({"x0": x}, *rest))


@pytest.mark.parametrize("name", ["lstm 64", "on_a_shape"])
def test_a_tensorrt_context_is_captured(name, torch):
    graph, model = build_case(name)
    log = trt.Logger()
    builder = trt.Builder(log)
    network, config = builder.create_network(), builder.create_builder_config()
    assert trt.OnnxParser(network, log).parse(model)
    shape, profile = graph.feed(n=9, h=6)["x0"].shape, builder.create_optimization_profile()
    profile.set_shape("x0", (1,) * (len(shape) - 1) + shape[-1:], shape, shape)
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    context = trt.Runtime(log).deserialize_cuda_engine(plan).create_execution_context()
    context.set_input_shape("x0", shape)

    def enqueue(x, outputs, stream):
        for port, tensor in {"x0": x, **outputs}.items():
            context.set_tensor_address(port, tensor.data_ptr())
        assert context.execute_async_v3(stream)

    assert_replays(torch, graph, model, enqueue)


@pytest.mark.parametrize("is_run_first", [True, False])
def test_a_captured_shape_keeps_its_tables_while_others_come_and_go(is_run_first, torch):
    graph = Graph()
    scales = np.array([1, 1, 1.5, 2], np.float32)
    model = graph.finish(graph.Resize(graph.input(1, 2, "n", 5), "", scales, mode="linear"))
    session, feed = tenon.build(model).session("cuda"), graph.feed(n=7)
    [(name, expected)] = accuracy.Oracle(model).run(feed).items()
    x, y = torch.from_numpy(feed["x0"]).cuda(), torch.zeros(expected.shape, device="cuda")
    for rows in range(8, 20):
        session.run(graph.feed(n=rows))
    (session.run if is_run_first else session.plan)(feed)
    stream, captured = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, stream=stream):
        session.enqueue({"x0": x}, {name: y}, stream.cuda_stream)
    for rows in range(20, 120):
        session.run(graph.feed(n=rows))
    captured.replay()
    np.testing.assert_allclose(y.cpu().numpy(), expected, atol=1e-5)


def test_a_recorded_loop_follows_buffers_that_move(torch):
    graph, model = build_loop("counted")
    session, oracle = tenon.build(model).session("cuda"), accuracy.Oracle(model)
    feeds = [graph.feed(n=40) for _ in range(6)]
    for feed, x in [(feed, torch.from_numpy(feed["x0"]).cuda()) for feed in feeds]:
        found = {
            name: torch.from_dlpack(y).cpu().numpy() for name, y in session.run({"x0": x}).items()
        }
        assert accuracy.error(found, oracle.run(feed)) < 1e-4
