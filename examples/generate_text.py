"""Answers a question with a pretrained language model. usage: generate_text.py FOLDER [QUESTION]

FOLDER is what Optimum exports:

    pip install "optimum-onnx[onnxruntime]"
    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct FOLDER
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import tenon

CAPACITY, MOST_TOKENS = 1024, 200
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def generate(engine: tenon.Engine, session: tenon.Session, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, again and again. The session keeps the caches."""
    names = {port.name for port in engine.inputs}
    session.reset_state()
    ids, length = prompt, 0
    while length + len(ids) <= engine.capacity:
        inputs = {
            "input_ids": np.array([ids], np.int64),
            "attention_mask": np.ones((1, length + len(ids)), np.int64),
            "position_ids": np.arange(length, length + len(ids), dtype=np.int64)[None],
        }
        logits = session.run({name: inputs[name] for name in names})["logits"]
        length += len(ids)
        ids = [int(logits[0, -1].argmax())]
        yield ids[0]


def main() -> None:
    if len(sys.argv) < 2 or not Path(sys.argv[1], "model.onnx").exists():
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    question = " ".join(sys.argv[2:]) or "Why is the sky blue?"
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    engine = tenon.build(
        folder / "model.onnx", state={"past_key_values.*": "present.*"}, capacity=CAPACITY
    )
    session = engine.session()

    answer: list[int] = []
    moments, shown = [], 0
    for token in generate(engine, session, tokenizer.encode(CHAT.format(question)).ids):
        moments.append(time.perf_counter())
        if token == tokenizer.token_to_id("<|im_end|>") or len(answer) == MOST_TOKENS:
            break
        answer.append(token)
        # A character may take several tokens.
        text = tokenizer.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[shown:], end="", flush=True)
        shown = len(text)

    print(f"\n\nDevice: {session.device} ({session.device_name})")
    if len(moments) > 1:
        print(f"Speed:  {1 / np.median(np.diff(moments)):.0f} tokens a second")


if __name__ == "__main__":
    main()
