"""Generating text on a GPU, with the benchmark's decoders at a small size."""

from itertools import pairwise

import numpy as np
import pytest

import accuracy
import tenon
from decoder_models import HEAD, Size, Writer
from decoders import CACHES, STATE, Decoder
from kernels import forcing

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
