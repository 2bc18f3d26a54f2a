"""Measures what each network costs besides its kernels: starting, calls and memory.

It needs a GPU, a C++ compiler and the CUDA toolkit.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import accuracy
import tenon
import zoo

PACKAGE = Path(tenon.__file__).parent
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def run(*command: str | Path, cache: Path | None = None) -> str:
    # The driver keeps a cache of its own.
    caches = {"TENON_CACHE_DIR": str(cache), "CUDA_CACHE_PATH": f"{cache}/driver"} if cache else {}
    done = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stderr}\nfailed: {' '.join(map(str, command))}")
    return done.stdout


def compile_probe(folder: Path) -> Path:
    source = Path(__file__).with_name("host_costs.cpp")
    flags = [f"-I{source.parents[1]}/include", f"-I{CUDA}/include"]
    for path, name in [(PACKAGE / "lib", "tenon"), (CUDA / "lib64", "cudart")]:
        flags += [f"-L{path}", f"-Wl,-rpath,{path}", f"-l{name}"]
    run("c++", "-std=c++20", "-O2", source, "-o", folder / "host_costs", *flags)
    return folder / "host_costs"


def build_flags(network: str, precision: str) -> list[str]:
    """For batch 1 alone. changing.py measures ranges of shapes."""
    flags = ["--precision", precision]
    for name, array in zoo.make_inputs(network, 1).items():
        flags += ["--shape", f"{name}={'x'.join(map(str, array.shape))}"]
    return flags


def seconds_to_result(cache: Path, *arguments: str | Path) -> float:
    start = time.perf_counter()
    run(PACKAGE / "bin" / "tenon", "run", *arguments, "--device", "cuda", cache=cache)
    return time.perf_counter() - start


def measure(network: str, probe: Path, arguments: argparse.Namespace) -> str:
    model = zoo.model_path(network, arguments.models)
    flags = build_flags(network, arguments.precision)
    cache, engine = probe.with_name(network), probe.with_name("engine")
    cold = seconds_to_result(cache, model, *flags)
    run(PACKAGE / "bin" / "tenon", "build", model, *flags, "-o", engine)
    warm = seconds_to_result(cache, engine)
    costs = json.loads(run(probe, engine, cache=cache))
    return (
        f"| {network} | {cold:.1f} | {warm:.2f} | {costs['enqueue_us']} | {costs['rotating_us']} "
        f"| {costs['enqueue_allocations'] + costs['rotating_allocations']} "
        f"| {costs['arena_ratio']:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=zoo.NETWORKS, help="all by default")
    parser.add_argument("--precision", default="fp16", choices=list(accuracy.LIMITS))
    parser.add_argument(
        "--models", type=Path, default=zoo.FOLDER, help="where to keep the ONNX files"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.networks) - set(zoo.NETWORKS):
        parser.error(f"there is no {unknown.pop()}; the networks are {', '.join(zoo.NETWORKS)}")
    print(
        "| network | cold, s | warm, s | enqueue, µs | rotating, µs | allocations | arena / peak |"
    )
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        probe = compile_probe(Path(folder))
        for network in arguments.networks:
            print(measure(network, probe, arguments), flush=True)


if __name__ == "__main__":
    main()
