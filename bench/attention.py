"""Times attention over long sequences on the GPU, in fp16, and prints its rate."""

import argparse
import statistics

import numpy as np
import onnx

import tenon

#: As in FlashAttention's published benchmark.
TOKENS, FEATURES = 16384, 2048


def attention_model(shape: list[int], is_causal: bool) -> onnx.ModelProto:
    tensor = f"float16{shape}"
    return onnx.parser.parse_model(
        f'<ir_version: 11, opset_import: ["" : 23]> '
        f"attention ({tensor} q, {tensor} k, {tensor} v) => ({tensor} y) "
        f"{{ y = Attention<is_causal = {int(is_causal)}>(q, k, v) }}"
    )


def measure(length: int, head_size: int, is_causal: bool) -> str:
    shape = [max(1, TOKENS // length), FEATURES // head_size, length, head_size]
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal(shape, np.float32).astype(np.float16) for name in "qkv"}
    session = tenon.build(attention_model(shape, is_causal), "fp16").session("cuda")
    milliseconds = statistics.median(session.benchmark(inputs, 50))
    arithmetic = (2 if is_causal else 4) * length * inputs["q"].size
    mask = "causal" if is_causal else "none"
    return f"| {head_size} | {mask} | {milliseconds:.3f} | {arithmetic / milliseconds / 1e9:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=4096, help="the tokens in a sequence")
    length = max(1, parser.parse_args().length)
    print("| head size | mask | ms | TFLOP/s |", "| --- " * 4 + "|", sep="\n")
    for head_size in (64, 128):
        for is_causal in (False, True):
            print(measure(length, head_size, is_causal), flush=True)


if __name__ == "__main__":
    try:
        main()
    except tenon.Error as error:
        raise SystemExit(f"error: {error}") from None
