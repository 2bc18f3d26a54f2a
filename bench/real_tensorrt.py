"""Times NVIDIA's TensorRT, through its trtexec, where that is installed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import zoo

FLAGS = {"fp32": ["--noTF32"], "tf32": [], "fp16": ["--fp16"], "bf16": ["--bf16"]}


def find_trtexec() -> str | None:
    """Passes over Tenon's own, which says what it is."""
    for folder in [*os.get_exec_path(), "/usr/src/tensorrt/bin"]:
        if path := shutil.which("trtexec", path=folder):
            usage = subprocess.run([path, "--help"], capture_output=True, text=True).stdout
            if "Tenon" not in usage:
                return path
    return None


def time_trtexec(trtexec: str, model: Path, inputs: zoo.Arrays, precision: str) -> float | None:
    """The median GPU time in milliseconds, or None if TensorRT fails."""
    shapes = ",".join(f"'{name}':{'x'.join(map(str, x.shape))}" for name, x in inputs.items())
    command = [trtexec, f"--onnx={model}", f"--shapes={shapes}", *FLAGS[precision]]
    done = subprocess.run(
        [*command, "--useCudaGraph", "--noDataTransfers"], capture_output=True, text=True
    )
    median = re.search(r"GPU Compute Time: .*median = (\S+) ms", done.stdout)
    if done.returncode != 0 or median is None:
        print(f"TensorRT failed on {model.name}:\n{done.stderr[-2000:]}", file=sys.stderr)
        return None
    return float(median[1])
