"""Generating text on a GPU, with the benchmark's decoders at a small size."""

from itertools import pairwise

import numpy as np
import pytest
from onnx import TensorProto

import accuracy
import tenon
from decoder_models import HEAD, Size, Writer
from decoders import CACHES, STATE, Decoder
from kernels import forcing
from models import Graph

SIZE = Size(layers=2, width=256, cache_heads=2, inner=512, words=304)
PAST = {"past_key_values.*": "present.*"}
PROMPT, TOKENS = 7, 64


def feeds_for(form, batch):
    """Sequence i lacks i tokens of the prompt. GroupQueryAttention wants that on the right."""
    random, mask = np.random.default_rng(0), np.ones((batch, PROMPT + TOKENS), np.int64)
    for row in range(batch):
        mask[row, slice(row) if form == "plain" else slice(PROMPT - row, PROMPT)] = 0
    positions = np.tile(np.arange(PROMPT + TOKENS), (batch, 1))
    for past, total in pairwise([0, *range(PROMPT, PROMPT + TOKENS + 1)]):
        feed = {"input_ids": random.integers(0, SIZE.words, (batch, total - past))}
        feed["attention_mask"] = mask[:, :total].copy()
        if form == "plain":
            feed["position_ids"] = positions[:, past:total].copy()
        yield feed


def generate(engine, device, feeds):
    """Gives each run's logits for the tokens that are not padding."""
    session, batch = engine.session(device), len(feeds[0]["input_ids"])
    names = [port.name for port in engine.inputs if port.name.startswith("past")]
    caches = dict.fromkeys(names, np.zeros((batch, SIZE.cache_heads, 0, HEAD), np.float16))
    for feed in feeds:
        outputs = session.run(feed | caches)
        caches = {name: outputs[name.replace("past_key_values", "present")] for name in names}
        yield outputs["logits"][feed["attention_mask"][:, -feed["input_ids"].shape[1] :] == 1]


@pytest.mark.parametrize(("batch", "keeps_state"), [(1, True), (3, True), (2, False)])
@pytest.mark.parametrize("form", ["plain", "fused", "int4"])
def test_the_logits_are_the_cpus_for_64_tokens(gpu, tmp_path, form, batch, keeps_state):
    Writer(SIZE, form).save(tmp_path / "model.onnx")
    options = {"state": PAST, "capacity": 128} if keeps_state else {}
    feeds = list(feeds_for(form, batch))
    found = generate(tenon.build(tmp_path / "model.onnx", "fp16", **options), gpu, feeds)
    expected = generate(tenon.build(tmp_path / "model.onnx", "fp16"), "cpu", feeds)
    for ours, theirs in zip(found, expected, strict=True):
        assert accuracy.error({"y": ours}, {"y": theirs}) <= accuracy.LIMITS["fp16"]


@pytest.mark.parametrize("kernel", ["4x2/2", "2x2/1", "4x2/any"])
@pytest.mark.parametrize(
    ("form", "keeps_state"), [("concat", True), ("group_query", True), ("group_query", False)]
)
def test_attention_updates_its_caches_itself(gpu, form, keeps_state, kernel):
    decoder = Decoder(form)
    options = {"state": STATE, "capacity": 300} if keeps_state else {}
    oracle, caches = accuracy.Oracle(decoder.model), decoder.empty_caches(2)
    with forcing(f"split attention {kernel}", gpu) as ran:
        session = tenon.build(decoder.model, **options).session(gpu)
        for feed in decoder.feeds([8, 1, 1] if keeps_state else [40, 1, 1]):
            given = feed if keeps_state else feed | caches
            steps = [step for step in session.plan(given).steps if "update" in step.operations]
            found, expected = session.run(given), oracle.run(feed | caches)
            caches = {f"past.{cache}": expected[f"present.{cache}"] for cache in CACHES}
            if feed["ids"].shape[1] > 1:
                continue
            assert [step.operations.count("update") for step in steps] == [2, 2]
            wanted = {name: expected[name] for name in found}
            assert accuracy.error(found, wanted) <= accuracy.LIMITS["fp32"]
            ran += [step.kernel for step in steps]


def test_what_an_earlier_text_left_in_the_cache_is_not_read(gpu):
    graph = Graph()
    parts = [graph.input(1, "sequence", heads * 16) for heads in (4, 2, 2)]
    caches = [graph.input(1, 2, "past", 16) for _ in range(2)]
    mask = graph.input(1, "total", dtype=np.int64)
    sizes = graph.Sub(graph.ReduceSum(mask, [1], keepdims=0), 1), graph.Gather(graph.Shape(mask), 1)
    y, *present = graph.GroupQueryAttention(
        *parts,
        *caches,
        *(graph.Cast(size, to=TensorProto.INT32) for size in sizes),
        outputs=3,
        domain="com.microsoft",
        num_heads=4,
        kv_num_heads=2,
    )
    state = dict(zip(caches, present, strict=True))
    engine = tenon.build(graph.finish(y, *present), state=state, capacity=6)

    def feed(added, total, factor=1.0):
        drawn = graph.feed(sequence=added, past=0, total=total)
        return {name: drawn[name] * factor for name in parts} | {
            mask: np.ones((1, total), np.int64)
        }

    with forcing("split attention 4x2/2", gpu) as ran:
        session, oracle = engine.session(gpu), engine.session("cpu")
        session.run(feed(6, 6, np.nan))
        session.reset_state()
        # The shapes are foreseen, and the last guess is beyond the capacity.
        for total in range(1, 7):
            token = feed(1, total)
            ran += [s.kernel for s in session.plan(token).steps if "update" in s.operations]
            assert accuracy.error(session.run(token), oracle.run(token)) <= accuracy.LIMITS["fp32"]
        with pytest.raises(tenon.Error, match="capacity"):
            session.run(feed(1, 7))


def test_tensors_of_pytorch_are_borrowed_as_they_are(device):
    torch = pytest.importorskip("torch")
    graph = Graph()
    y = graph.Relu(graph.input("n", 4))
    session = tenon.build(graph.finish(y)).session(device)
    x = torch.randn(5, 4, device=device)
    first = session.run({"x0": x[1:]})[y]
    assert torch.equal(torch.from_dlpack(first), x[1:].relu())
    assert torch.equal(torch.from_dlpack(session.run({"x0": first})[y]), x[1:].relu())
    for wrong, message in [(x.double(), "must be"), (x.clone().requires_grad_(), "gradient")]:
        with pytest.raises(tenon.Error, match=message):
            session.run({"x0": wrong})
