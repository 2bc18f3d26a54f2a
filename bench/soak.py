"""Runs one session 100,000 times, each at another of 1,000 shapes, and reports its memory.

A session keeps far fewer plans than that, so nearly every run makes one and frees one.
"""

import argparse
import ctypes
import resource
import time
from pathlib import Path

import numpy as np

import tenon


def make_engine() -> tenon.Engine:
    """A resize, a convolution, a product, and a size that depends on elements."""
    random = np.random.default_rng(0)
    network = tenon.Network()
    network.set_input("x", np.float32, [1, 8, -1, -1])
    network.set_constant("filter", random.standard_normal((16, 8, 3, 3), np.float32))
    network.set_constant("matrix", random.standard_normal((16, 16), np.float32))
    network.set_constant("scales", np.array([1, 1, 1.5, 1.25], np.float32))
    for node in [
        tenon.Node("Resize", ["x", "", "scales"], ["larger"], {"mode": "linear"}),
        tenon.Node("Conv", ["larger", "filter"], ["features"], {"pads": [1, 1, 1, 1]}),
        tenon.Node("Transpose", ["features"], ["pixels"], {"perm": [0, 2, 3, 1]}),
        tenon.Node("MatMul", ["pixels", "matrix"], ["scores"]),
        tenon.Node("Softmax", ["scores"], ["odds"]),
        tenon.Node("Round", ["odds"], ["winners"]),
        tenon.Node("NonZero", ["winners"], ["y"]),
    ]:
        network.add_node(node)
    network.mark_output("y")
    return tenon.build(network, "fp16", {"x": ((1, 8, 1, 1), (1, 8, 16, 16), (1, 8, 25, 40))})


def host_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def gpu_megabytes(device: str) -> float:
    """All that is in use on the card, by any process."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), int(device.removeprefix("cuda:")))
    driver.cuCtxSetCurrent(context)
    if driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) != 0:
        raise RuntimeError("the driver does not say how much memory is free")
    return (total.value - free.value) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    session = make_engine().session(parser.parse_args().device)
    random = np.random.default_rng(0)
    shapes = [(1, 8, height, width) for height in range(1, 26) for width in range(1, 41)]
    inputs = [random.standard_normal(shape, np.float32) for shape in shapes]
    print(f"| runs | seconds | host, MB | {session.device}, MB |\n| --- | --- | --- | --- |")
    start = time.perf_counter()
    for lap in range(1, 101):
        for index in random.permutation(len(inputs)):
            session.run({"x": inputs[index]})
        if lap % 10 == 0:
            on_gpu = "" if session.device == "cpu" else f"{gpu_megabytes(session.device):.1f}"
            cells = f"{time.perf_counter() - start:.1f} | {host_megabytes():.1f} | {on_gpu}"
            print(f"| {lap * len(inputs):,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
