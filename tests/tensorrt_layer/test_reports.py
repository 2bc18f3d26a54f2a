"""Five programs that crash TensorRT, with their authors' mistakes. On the GPU, at full size."""

import pytest

from models import DATA
from shell import Shell, case_model, pad_task, random_task, zoo_model

SMALL = {
    "detector": "detector_two_heads",
    "matting": "matting_two_inputs",
    "denoiser3d": "generator_conv3d",
}


def model_for(device, name):
    return zoo_model(name) if device == "cuda" else case_model(SMALL[name])


def test_a_an_implicit_batch_script_gets_as_far_as_its_own_mistake(device, tmp_path):
    shell = Shell(tmp_path, device, level=8)
    task = random_task(tmp_path, model_for(device, "detector"), batch=3)
    output = shell.python("report_a.py", *task.arguments, status=1)
    assert "8.6.1" in output and "EXPLICIT_BATCH" in output and "loaded" in output
    assert output.splitlines()[-1].startswith("AttributeError")
    assert "get_binding_shape" in output.splitlines()[-1]
    assert "[E]" not in shell.python("report_a.py", *task.arguments, "corrected")
    task.check_outputs()


@pytest.mark.parametrize("optimization", ["-O0", "-O2"])
def test_b_an_unchecked_chain_works_or_yields_nulls(device, tmp_path, optimization):
    shell = Shell(tmp_path, device, level=8)
    program = shell.compile("report_b.cpp", optimization)
    task = random_task(tmp_path, model_for(device, "matting"), static=True)
    assert shell.run(program, *task.arguments) == "ran\n"
    task.check_outputs()
    for bad in [*sorted((DATA / "cases" / "invalid").glob("*/model.onnx")), "absent.onnx"]:
        output = shell.run(program, bad, tmp_path)
        assert output.startswith("ERROR: IParser::parseFromFile") and str(bad) in output
        assert output.endswith("did not run\n")


def test_c_a_logger_and_runtime_may_die_before_their_engine(device, tmp_path):
    shell = Shell(tmp_path, device, level=8)
    program = shell.compile("report_c.cpp")
    task = random_task(tmp_path, model_for(device, "denoiser3d"), static=True)
    for expected in ["built a plan\n", ""]:
        assert shell.run(program, *task.arguments) == expected
        task.check_outputs()
    (tmp_path / "cached.engine").write_bytes(b"ptrt" + bytes(1000))
    output = shell.run(program, *task.arguments, status=1)
    assert "TensorRT plan" in output and "from the ONNX model" in output
    assert "tenon: error: ICudaEngine::createExecutionContext" in output


def test_d_trtexec_takes_a_dynamic_batch_as_1(device, tmp_path):
    shell = Shell(tmp_path, device, level=8)
    output = shell.run("trtexec", f"--onnx={model_for(device, 'matting')}", "--verbose")
    assert "[W] Dynamic dimensions required for input: img" in output
    assert "Output binding for mask with dimensions 1x1x" in output
    assert "GPU Compute Time: min" in output
    assert output.splitlines()[-1].startswith("&&&& PASSED TensorRT.trtexec [TensorRT v8601] # ")
    vendor = DATA / "cases" / "invalid" / "vendor_operator" / "model.onnx"
    output = shell.run("trtexec", f"--onnx={vendor}", "--verbose", status=1)
    assert "not supported" in output and "first in node" in output and "&&&& FAILED" in output


def test_e_pads_on_the_gpu_and_outside_the_profile(device, tmp_path):
    shell = Shell(tmp_path, device)
    task = pad_task(tmp_path, (1, 1067, 1600, 3), [0, 0, 0, 0, 0, 213, 0, 0])
    assert shell.python("report_e.py", task.model, "pad.engine") == ""
    program = shell.compile("report_e.cpp")
    output = shell.run(program, "pad.engine", tmp_path)
    assert output.endswith("1x1280x1600x3\n") and "ERROR" not in output
    assert "'pad_sizes' holds 0x0x0x0x0x213x0x0, outside" in output
    assert ("belongs in host memory" in output) == (device == "cuda")
    task.check_outputs("fp32")
    pad_task(tmp_path, (1, 1067, 1600, 3), [0, 0, 0, 0, 0, 1000, 0, 0])
    assert "getMaxOutputSize is 37171200" in shell.run(program, "pad.engine", tmp_path, status=1)
