"""The program in examples/tensorrt_program."""

from installed import EXAMPLES, MODEL, assert_printed_the_sum
from shell import Shell


def test_the_example_gives_the_right_result(device, tmp_path):
    shell = Shell(tmp_path, device)
    program = shell.compile(EXAMPLES / "tensorrt_program" / "infer.cpp")
    assert_printed_the_sum(shell.run(program, MODEL).splitlines()[-1])
    assert "absent.onnx" in shell.run(program, "absent.onnx", status=1)
