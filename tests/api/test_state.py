"""State that a session keeps between its runs, and caches that are updated in place."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import accuracy
import tenon
from decoders import CACHES, STATE, Decoder, merged_decoder
from models import Graph, retrained


def with_state(model, device, state=STATE, precision="fp32", **options):
    engine = tenon.build(model, precision, state=state, **options)
    return tenon.load(engine.serialize()).session(device)


def fed_back(decoder, feeds):
    """ONNX Runtime's logits."""
    oracle, caches = accuracy.Oracle(decoder.model), decoder.empty_caches(len(feeds[0]["ids"]))
    for feed in feeds:
        outputs = oracle.run(feed | caches)
        caches = {f"past.{cache}": outputs[f"present.{cache}"] for cache in CACHES}
        yield outputs["logits"]


def assert_generates(session, feeds, expected, precision="fp32"):
    for feed, logits in zip(feeds, expected, strict=True):
        found = session.run(feed)
        assert list(found) == ["logits"]
        # Nothing is promised for padding.
        is_real = feed["mask"][:, -feed["ids"].shape[1] :] == 1
        error = accuracy.error({"y": found["logits"][is_real]}, {"y": logits[is_real]})
        assert error <= accuracy.LIMITS[precision]


@pytest.mark.parametrize("capacity", [0, 24])
@pytest.mark.parametrize("form", ["concat", "group_query", "attention"])
def test_a_decoder_keeps_its_caches(device, form, capacity):
    decoder = Decoder(form)
    session = with_state(decoder.model, device, capacity=capacity)
    for lengths, batch in [([5, 1, 1], 2), ([2, 1, 3], 1)]:
        feeds = decoder.feeds(lengths, batch)
        assert_generates(session, feeds, fed_back(decoder, feeds))
        session.reset_state()


@pytest.mark.parametrize("form", ["concat", "group_query"])
def test_caches_are_kept_in_16_bits_in_fp16(device, form):
    decoder = Decoder(form)
    engine = tenon.build(decoder.model, "fp16", state=STATE, capacity=24)
    assert "float16[batch, 2, 24, 16] = input 'past.1.value'" in engine.graph_text()
    feeds = decoder.feeds([4, 1, 1])
    assert_generates(engine.session(device), feeds, fed_back(decoder, feeds), "fp16")


@pytest.mark.parametrize("form", ["concat", "group_query", "attention"])
def test_only_the_masks_depend_on_the_length(device, form):
    decoder = Decoder(form)
    session, plans = with_state(decoder.model, device, capacity=24), []
    for feed in decoder.feeds([3, 1, 1]):
        steps = [(step.operations, step.result) for step in session.plan(feed).steps]
        first_product = next(i for i, step in enumerate(steps) if "matmul" in step[0])
        plans.append(steps[first_product:])
        session.run(feed)
    assert plans[1] == plans[2]
    assert sum(operations.count("update") for operations, _ in plans[1]) == len(CACHES)


@pytest.mark.parametrize("form", ["concat", "group_query"])
def test_caches_of_one_head_are_updated_in_place(device, form):
    decoder = Decoder(form, cache_heads=1)
    engine = tenon.build(decoder.model, state=STATE, capacity=8)
    assert engine.graph_text().count(" = update(") == len(CACHES)
    assert "min(" not in engine.graph_text(), "attention reads only a slice"
    feeds = decoder.feeds([3, 1, 1])
    assert_generates(engine.session(device), feeds, fed_back(decoder, feeds))


@pytest.mark.parametrize("capacity", [0, 8])
@pytest.mark.parametrize("form", ["concat", "group_query"])
def test_a_cache_whose_features_have_only_a_name(device, form, capacity):
    """As ONNX Runtime's model builder writes it."""
    decoder = Decoder(form)
    model = onnx.load_from_string(decoder.model)
    for port in model.graph.input[2:]:
        port.type.tensor_type.shape.dim[3].dim_param = "features"
    session = with_state(model.SerializeToString(), device, capacity=capacity)
    feeds = decoder.feeds([3, 1, 1])
    assert_generates(session, feeds, fed_back(decoder, feeds))


def test_a_mask_whose_axis_is_named_wrongly(device):
    decoder, mislabelled = Decoder("concat"), Decoder("concat", mask_axis="sequence")
    session, feeds = with_state(mislabelled.model, device, capacity=8), decoder.feeds([3, 1, 2])
    assert_generates(session, feeds, fed_back(decoder, feeds))


@pytest.mark.parametrize("form", ["concat", "group_query"])
def test_a_refused_run_loses_nothing(device, form):
    decoder = Decoder(form)
    session = with_state(decoder.model, device, capacity=6)
    feeds = decoder.feeds([4, 1, 1], batch=1)
    expected = list(fed_back(decoder, feeds))
    assert_generates(session, feeds[:1], expected[:1])
    with pytest.raises(tenon.Error, match=r"'past.0.key' would grow from 4 .* 7, .* capacity is 6"):
        session.run(decoder.feeds([4, 3], batch=1)[1])
    with pytest.raises(tenon.Error, match="was begun with 1; reset the state"):
        session.run(decoder.feeds([4, 1], batch=2)[1])
    with pytest.raises(tenon.Error, match="out of range"):
        session.run(feeds[1] | {"ids": np.array([[999]])})
    with pytest.raises(tenon.Error, match=r"'past.0.key' is part of the state"):
        session.run(feeds[1] | decoder.empty_caches(1))
    session.benchmark(feeds[1], 2)
    assert_generates(session, feeds[1:], expected[1:])


def test_sessions_do_not_share_their_state(device):
    decoder = Decoder("concat")
    engine = tenon.build(decoder.model, state=STATE, capacity=8)
    runs = [(engine.session(device), decoder.feeds([n, 1])) for n in (2, 3)]
    expected = [list(fed_back(decoder, feeds)) for _, feeds in runs]
    for turn in (slice(0, 1), slice(1, 2)):
        for (session, feeds), logits in zip(runs, expected, strict=True):
            assert_generates(session, feeds[turn], logits[turn])


def test_enqueue_advances_the_state(device):
    decoder = Decoder("group_query")
    session, feeds = with_state(decoder.model, device, capacity=8), decoder.feeds([3, 1], batch=1)
    for feed, expected in zip(feeds, fed_back(decoder, feeds), strict=True):
        assert session.output_shapes(feed) == {"logits": expected.shape}
        logits = np.empty_like(expected)
        session.enqueue(feed, {"logits": logits})
        session.synchronize()
        np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_merged_decoder_keeps_its_cross_attention_cache(device, precision):
    graph, model = merged_decoder()
    session = with_state(model, device, precision=precision, capacity=4)
    oracle = accuracy.Oracle(model)
    caches = dict.fromkeys(["past.self", "past.cross"], np.zeros((2, 0, 8), np.float32))
    source = graph.weight(2, 9, 8)
    for step in range(4):
        feed = {"x0": graph.weight(2, 1, 8), "x1": source, "x2": np.array([step > 0])}
        expected = oracle.run(feed | caches)
        assert any("update" in step.operations for step in session.profile(feed))
        assert accuracy.error(session.run(feed), {"y": expected["y"]}) <= accuracy.LIMITS[precision]
        caches["past.self"] = expected["present.self"]
        if step == 0:
            caches["past.cross"] = expected["present.cross"]
    with pytest.raises(tenon.Error, match=r"'past.self' would grow from 4"):
        session.run(feed)


def test_a_weight_that_both_branches_read_is_stored_once():
    graph = Graph()
    x, weights = graph.input("rows", 512), graph.constant(graph.weight(512, 512))
    y = graph.If(
        graph.input(dtype=np.bool_),
        then_branch=graph.body(lambda: [graph.MatMul(x, weights)]),
        else_branch=graph.body(lambda: [graph.MatMul(graph.Relu(x), weights)]),
    )
    for precision, size in [("fp32", 4), ("fp16", 2)]:
        assert len(tenon.build(graph.finish(y), precision).serialize()) < 1.1 * size * 512 * 512


def test_a_streaming_lstm_starts_from_zeros(device):
    graph = Graph()
    x = graph.input("time", "batch", 6)
    h, c = graph.input(1, "batch", 8), graph.input(1, "batch", 8)
    weights = graph.weight(1, 32, 6), graph.weight(1, 32, 8)
    y, last_h, last_c = graph.LSTM(x, *weights, "", "", h, c, hidden_size=8, outputs=3)
    model, zeros = graph.finish(y, last_h, last_c), np.zeros((1, 3, 8), np.float32)
    session, whole = with_state(model, device, {h: last_h, c: last_c}), graph.weight(7, 3, 6)
    expected = accuracy.Oracle(model).run({x: whole, h: zeros, c: zeros})[y]
    for _ in range(2):
        parts = [session.run({x: part})[y] for part in np.split(whole, [2, 3])]
        np.testing.assert_allclose(np.concatenate(parts), expected, atol=1e-5)
        session.reset_state()


def test_a_cache_that_more_than_attention_reads(device):
    graph = Graph()
    x, past = graph.input("rows", 3), graph.input("past", 3)
    present = graph.Concat(past, x, axis=0)
    y = graph.ReduceSum(present, [0], keepdims=0)
    session = with_state(graph.finish(y, present), device, {past: present}, capacity=6)
    rows = graph.weight(6, 3)
    for start, end in [(0, 2), (2, 2), (2, 6)]:
        np.testing.assert_allclose(session.run({x: rows[start:end]})[y], rows[:end].sum(0), 1e-5)


def test_a_sliding_window_is_fed_back(device):
    graph = Graph()
    x, past = graph.input("rows"), graph.input("past")
    window = graph.Slice(graph.Concat(past, x, axis=0), [-3], [2**40])
    y = graph.Neg(window)
    session = with_state(graph.finish(y, window), device, {past: window}, capacity=3)
    for last in range(1, 6):
        found = session.run({x: np.float32([last])})[y]
        assert found.tolist() == [-n for n in range(max(last - 2, 1), last + 1)]


@pytest.mark.parametrize("length", [5, "length"])
def test_tensor_scatter_writes_into_a_cache_of_zeros(device, length):
    graph = Graph(opset=24)
    cache, fresh = graph.input(2, length, 4), graph.input(2, "rows", 4)
    present = graph.TensorScatter(cache, fresh, graph.input(2, dtype=np.int64))
    y = graph.Neg(present)
    session = with_state(graph.finish(y, present), device, {cache: present}, capacity=5)
    for _ in range(2):
        expected = np.zeros((2, 5, 4), np.float32)
        for value, starts in [(1, [0, 2]), (2, [3, 1])]:
            for row, start in enumerate(starts):
                expected[row, start : start + 2] = -value
            feed = {"x1": np.full((2, 2, 4), value, np.float32), "x2": np.array(starts)}
            np.testing.assert_array_equal(session.run(feed)[y], expected)
        with pytest.raises(tenon.Error, match="do not fit into"):
            session.run(feed | {"x2": np.array([0, 4])})
        session.reset_state()


def test_one_buffer_can_be_bound_to_both_ports_of_a_cache(device):
    decoder = Decoder("group_query")
    session, feeds = tenon.build(decoder.model).session(device), decoder.feeds([3, 1, 1])
    buffers = {cache: np.full((2, 2, 8, 16), np.nan, np.float32) for cache in CACHES}
    for feed, expected in zip(feeds, fed_back(decoder, feeds), strict=True):
        outputs = {f"present.{cache}": buffer for cache, buffer in buffers.items()}
        outputs["logits"] = np.empty_like(expected)
        session.enqueue(feed | {f"past.{name}": x for name, x in buffers.items()}, outputs)
        session.synchronize()
        np.testing.assert_allclose(outputs["logits"][0], expected[0], atol=1e-4)
    if device == "cpu":
        assert np.isnan(buffers["0.key"][:, :, 5:]).all(), "the cache was copied"


def test_refitting_keeps_the_state():
    decoder = Decoder("concat")
    engine = tenon.build(decoder.model, state=STATE, capacity=8, refittable=True)
    decoder.model, weights = retrained(decoder.model)
    refitted, feeds = engine.refit(weights), decoder.feeds([2, 1], batch=1)
    assert (refitted.state, refitted.capacity) == ({f"past.{c}": f"present.{c}" for c in CACHES}, 8)
    assert [port.name for port in refitted.inputs + refitted.outputs] == ["ids", "mask", "logits"]
    assert "state" in refitted.why_not_batchable()
    assert_generates(refitted.session("cpu"), feeds, fed_back(decoder, feeds))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"pest.*": "present.*"}}, "matches no pair .* 'past.0.key'"),
        ({"state": {"past.*": "present.0.key"}}, r"one \* on both sides"),
        ({"state": {"past.0.key": "present.0.key", "past.1.key": "present.0.key"}}, "twice"),
        ({"state": {"ids": "logits"}}, "'logits' is float32.* cannot feed input 'ids'"),
        ({"state": ["past.*"]}, "state must map"),
        ({"capacity": 8}, "a capacity is for the state"),
        ({"state": STATE, "capacity": -1}, "capacity cannot be -1"),
    ],
)
def test_state_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.build(Decoder("concat").model, **options)


def test_an_axis_that_nothing_sizes_takes_its_shape_hint():
    graph = Graph()
    x, total = graph.input(), graph.input("n")
    summed = graph.Add(total, x)
    y = graph.Neg(summed)
    model = graph.finish(y, summed)
    with pytest.raises(tenon.Error, match="nothing tells the size of axis 0 of the state 'x1'"):
        tenon.build(model, state={total: summed})
    session = with_state(model, "cpu", {total: summed}, shapes={total: (3,)})
    assert [session.run({x: np.float32(2)})[y].tolist() for _ in range(2)] == [[-2] * 3, [-4] * 3]


def test_the_command_line_builds_an_engine_with_state(command, tmp_path):
    (tmp_path / "model.onnx").write_bytes(Decoder("concat").model)
    flags = ["--state", "past.*=present.*", "--capacity", "8"]
    subprocess.run([command, "build", "model.onnx", "-o", "e", *flags], cwd=tmp_path, check=True)
    listing = subprocess.check_output([command, "inspect", "e"], cwd=tmp_path, text=True)
    assert "state      'past.1.key', from 'present.1.key'\n" in listing
    assert "capacity   8\n" in listing
    assert "'logits'" in subprocess.check_output([command, "run", "e"], cwd=tmp_path, text=True)


def test_the_c_interface_keeps_and_resets_state():
    class Tensor(ctypes.Structure):
        _fields_ = [
            ("dtype", ctypes.c_int32),
            ("memory", ctypes.c_int32),
            ("rank", ctypes.c_size_t),
            ("shape", ctypes.POINTER(ctypes.c_int64)),
            ("data", ctypes.POINTER(ctypes.c_float)),
        ]

    library = ctypes.CDLL(str(Path(tenon.__file__).parent / "lib" / "libtenon.so.1"))
    library.tenon_error_message.restype = ctypes.c_char_p

    def call(name, *arguments):
        """Gives the error's message, which is empty if there is none."""
        function = getattr(library, f"tenon_{name}")
        function.restype = ctypes.c_void_p
        error = ctypes.c_void_p(function(*arguments))
        message = library.tenon_error_message(error)
        library.tenon_error_free(error)
        return message.decode()

    graph = Graph()
    present = graph.Concat(graph.input("past"), graph.input("n"), axis=0)
    model = graph.finish(graph.ReduceSum(present), present)
    options, engine, session, outputs = (ctypes.c_void_p() for _ in range(4))
    size, one = ctypes.c_size_t(len(model)), ctypes.c_size_t(1)
    assert not call("options_create", ctypes.byref(options))
    assert not call("options_add_state", options, b"x0", present.encode())
    assert not call("options_set_capacity", options, ctypes.c_int64(2))
    assert not call("build_from_bytes", model, size, None, options, ctypes.byref(engine))
    assert not call("session_create", engine, b"cpu", 1, ctypes.byref(session))
    x = Tensor(1, 0, 1, ctypes.pointer(ctypes.c_int64(1)), ctypes.pointer(ctypes.c_float(3)))
    run, y = ("session_run", session, ctypes.byref(x), one, ctypes.byref(outputs)), Tensor()
    for _ in range(2):
        for total in (3, 6):
            assert not call(*run)
            assert not call("outputs_get", outputs, ctypes.c_size_t(0), ctypes.byref(y))
            assert y.data[0] == total
            library.tenon_outputs_free(outputs)
        assert "the engine's capacity is 2" in call(*run)
        assert not call("session_reset_state", session)
    library.tenon_session_free(session)
    library.tenon_engine_free(engine)
    library.tenon_options_free(options)
