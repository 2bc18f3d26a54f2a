"""What `tenon serve` finds and refuses before it starts Ray. Here, Ray cannot be imported."""

import os
import socket
import subprocess
import sys

import pytest

import tenon
from served import lookup, parse
from tenon.serve._options import parse_options
from tenon.serve._repository import find_models, open_engine


@pytest.fixture
def serve(command, tmp_path):
    """So that a refusal that fails to come does not start Ray on this machine's network."""
    (tmp_path / "guard").mkdir()
    (tmp_path / "guard" / "ray.py").write_text("raise SystemExit('Ray was imported')")
    folders = os.pathsep.join([str(tmp_path / "guard"), *sys.path])

    def run(*words):
        return subprocess.run(
            [command, "serve", *map(str, words)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": folders},
            capture_output=True,
            text=True,
        )

    return run


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def test_the_native_command_hands_over(command, serve, tmp_path):
    assert "serve" in subprocess.run([command, "--help"], capture_output=True, text=True).stdout
    write(tmp_path / "argparse.py", b"raise SystemExit('a module of the current folder was run')")
    assert "--max-batch-size" in serve("--help").stdout
    for words in ([], ["m", "--port", "70000"], ["m", "--replicas", "3:2"], ["m", "--shape", "x"]):
        assert serve(*words).returncode == 2


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['ray'] = None; from tenon.__main__ import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "serve", "m"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "pip install 'tenon-rt[serve]'" in done.stderr


def test_refusals_name_their_cause(serve, tmp_path):
    pytest.importorskip("tenon.serve._server")
    write(tmp_path / "good.onnx", lookup())
    write(tmp_path / "models" / "bad" / "1" / "model.onnx", b"no model")
    write(tmp_path / "hollow" / "m" / "2" / "model.pt", b"")
    sequence = "main (float[n] x) => (seq(float) y) { y = SequenceConstruct (x) }"
    write(tmp_path / "list.onnx", parse(sequence))
    tenon.build(lookup()).save(tmp_path / "built")
    summing = "main (float x, float s) => (float y, float t) { t = Add (x, s) y = Neg (t) }"
    tenon.build(parse(summing), state={"s": "t"}).save(tmp_path / "stateful")
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{deaf.getsockname()[1]}"
        for words, cause in [
            (["absent.onnx"], "absent.onnx"),
            (["guard"], "holds no models"),
            (["stateful"], "keeps state"),
            (["models"], "bad/1/model.onnx"),
            (["hollow"], "m/2 holds no model.engine or model.plan or model.onnx"),
            (["list.onnx"], "'y' is a sequence"),
            (["built", "--precision", "fp16"], "built in fp32"),
            (["good.onnx", "--shape", "z=1x2"], "--shape names 'z'"),
            (["good.onnx", "--assume-independent", "god"], "names 'god', which is not a model"),
            (["good.onnx", "--plugin", "./absent.so"], f"plugin library '{tmp_path}/absent.so'"),
            (["good.onnx", "--address", nowhere], f"no Ray cluster answers at {nowhere}"),
            (["good.onnx", "--port", taken.getsockname()[1]], "Address already in use"),
        ]:
            done = serve("--port", 0, *words)
            assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


def test_a_folder_is_read_as_triton_lays_it_out(tmp_path):
    for name in ("a/10/model.onnx", "a/9/model.onnx/model.onnx", "a/01/x", "a/old/x", "c/x"):
        write(tmp_path / name, lookup())
    write(tmp_path / ".git" / "1" / "x", b"")
    plan = write(tmp_path / "b" / "1" / "model.plan", tenon.build(lookup(), "fp16").serialize())
    notes = []
    found = find_models(tmp_path, notes.append)
    assert [(each.name, each.version) for each in found] == [("a", 9), ("a", 10), ("b", 1)]
    assert len(notes) == 1 and "not served" in notes[0]
    precisions = [open_engine(each.path, None, {}).precision for each in found]
    assert precisions == ["fp32", "fp32", "fp16"]
    assert [(each.name, each.version) for each in find_models(plan, notes.append)] == [("model", 1)]


def test_defaults_and_shapes():
    options = parse_options(["m", "--shape", "a=b=1x2:4x2:8x2", "--shape", "s=scalar"])
    assert (options.host, options.port, options.address) == ("127.0.0.1", 8000, None)
    assert options.shapes == {"a=b": ([1, 2], [4, 2], [8, 2]), "s": ([], [], [])}
