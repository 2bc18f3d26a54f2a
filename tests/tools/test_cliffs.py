"""bench/cliffs.py, without a GPU or PyTorch."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import onnx
import pytest

import accuracy
import tenon
from models import ROOT
from wide import kinds, sketch, suites, sweep, weightless
from wide.measure import device_name
from wide.workers import Failure, run_all


def cliffs(*arguments):
    command = [sys.executable, ROOT / "bench" / "cliffs.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_a_suite_is_checked_and_then_held_to_its_record(tmp_path):
    record = tmp_path / "record.json"
    peers = {
        device_name("cpu"): {"softmax_words": {"milliseconds": 1000}},
        "another device": {"argmax_words": {"milliseconds": 2000}},
    }
    record.write_text(json.dumps({"peers": peers}))
    flags = [
        "--device",
        "cpu",
        "--no-peer",
        "--jobs",
        "1",
        "--models",
        tmp_path,
        "--record",
        record,
    ]
    done = cliffs("operators", "softmax_words", "argmax_words", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| 1000.000 |" in done.stdout and "over 1 rows" in done.stdout

    facts = json.loads(record.read_text())
    facts["expected"]["argmax_words"]["output"]["sums"][0] *= 2
    record.write_text(json.dumps(facts))
    done = cliffs("operators", "softmax_words", "argmax_words", *flags)
    assert done.returncode == 1 and done.stderr.endswith("limit: argmax_words\n")


def test_another_file_is_not_taken_for_a_record(tmp_path):
    (tmp_path / "notes.json").write_text('{"mine": 1}')
    done = cliffs("operators", "nms", "--device", "cpu", "--record", tmp_path / "notes.json")
    assert done.returncode == 1 and "is not a record" in done.stderr
    assert (tmp_path / "notes.json").read_text() == '{"mine": 1}'


def test_an_unknown_row_is_named_with_the_others():
    done = cliffs("networks", "yolov9")
    assert done.returncode == 2 and "sd_unet" in done.stderr


@pytest.mark.parametrize("suite", suites.SUITES)
def test_every_graph_has_a_definition(suite):
    source = (ROOT / "bench" / "wide" / f"{suite}.py").read_text()
    assert weightless.names(suite)
    assert [name for name in weightless.names(suite) if f'"{name}":' not in source] == []


def test_drawn_weights_all_differ_and_follow_their_recipes(tmp_path):
    graph = weightless.graph_path("networks", "upscaler")
    model = onnx.load(weightless.model_path(graph, tmp_path))
    drawn = [weight for weight in model.graph.initializer if weight.doc_string]
    assert len({weight.raw_data for weight in drawn}) == len(drawn) > 90
    for weight in drawn:
        deviation = float(weight.doc_string.split()[-1])
        assert onnx.numpy_helper.to_array(weight).std() == pytest.approx(deviation, rel=0.1)


def test_a_sketch_sees_noise_and_one_wrong_element():
    random = np.random.default_rng(0)
    expected = {"y": random.standard_normal((300, 1001), np.float32) + 1}
    noisy = {"y": expected["y"] + 1e-3 * random.standard_normal((300, 1001), np.float32)}
    spiked = {"y": expected["y"].copy()}
    spiked["y"][123, 456] = 100

    def estimate(found):
        return sketch.relative_error(sketch.sketch(found), sketch.sketch(expected))

    for found in (noisy, spiked):
        assert estimate(found) == pytest.approx(accuracy.relative_error(found, expected), rel=0.1)
    spiked["y"][123, 456] = np.nan
    assert estimate(spiked) == estimate({"y": expected["y"].reshape(1001, 300)}) == np.inf


def behave(how, turns):
    with turns.alone():
        start = time.monotonic()
        if how == "raise":
            raise ValueError("on purpose")
        if how == "crash":
            os._exit(3)
        if how == "hang":
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            signal.pause()
        time.sleep(0.05)
        return start, time.monotonic()


def test_workers_take_turns_and_outlive_each_other(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.syspath_prepend(os.path.dirname(__file__))
    ways = ["raise", "crash", "hang", "first", "second", "third"]
    results = dict(run_all([(how, partial(behave, how)) for how in ways], jobs=2))
    assert results.pop("raise") == Failure("ValueError: on purpose")
    assert "status 3" in results.pop("crash").cause and "hang" in results.pop("hang").cause
    moments = [moment for turn in sorted(results.values()) for moment in turn]
    assert len(moments) == 6 and moments == sorted(moments)


@pytest.mark.parametrize("seed", range(len(kinds.KINDS)), ids=kinds.kind_of)
def test_each_kind_draws_a_valid_model_that_builds(seed):
    drawing, model = kinds.draw(seed)
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    assert [port.name for port in tenon.build(model, "fp16").inputs] == list(drawing.inputs)
    assert kinds.draw(seed)[0].text == drawing.text


def test_the_sweep_lists_the_furthest_first(capsys):
    def found(seed, milliseconds):
        step = tenon.Step("add", "float16[9]", "pointwise", (), False, milliseconds, 1, 1, 0.01, 1)
        return sweep.Found(seed, "a model", step)

    sweep.print_report([found(0, 0.02), found(1, 0.5), found(2, 0.03), found(3, 0.05)], 2)
    text = capsys.readouterr().out
    assert text.index("seed 1:") < text.index("seed 3:") and "seed 2:" not in text
    assert "50.0% are within 4 times their floor, and 1 beyond 20 times" in text
