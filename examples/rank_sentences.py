"""Ranks sentences against a query with a pretrained MiniLM. usage: rank_sentences.py [QUERY]"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tenon

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The bakery on the corner sells out of rye bread by noon.",
    "Fusing kernels cuts the latency of a neural network.",
    "Penguins huddle together to survive the Antarctic winter.",
    "Half precision speeds up inference on a GPU.",
    "The train to Lyon leaves from platform nine.",
]


def download(name: str) -> str:
    try:
        return str(hf_hub_download(REPOSITORY, name))
    except Exception as error:
        sys.exit(
            f"Cannot download {name} from huggingface.co/{REPOSITORY}: "
            f"the demo needs the network the first time.\n({type(error).__name__}: {error})"
        )


def tokenize(texts: list[str]) -> dict[str, npt.NDArray[Any]]:
    tokenizer = Tokenizer.from_file(download("tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {
        name: np.array([getattr(encoding, field) for encoding in encodings], np.int64)
        for name, field in fields.items()
    }


def main() -> None:
    query = " ".join(sys.argv[1:]) or "How can I make my model run faster?"
    inputs = tokenize([query, *SENTENCES])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "minilm.engine"
        tenon.build(download("onnx/model.onnx"), precision="fp16").save(path)
        session = tenon.load(path).session()

    tokens = session.run(inputs)["last_hidden_state"]
    embeddings = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    print(f"Query: {query}\n")
    for score, sentence in sorted(
        zip(embeddings[1:] @ embeddings[0], SENTENCES, strict=True), reverse=True
    ):
        print(f"  {score:6.3f}  {sentence}")

    latency = statistics.median(session.benchmark(inputs, runs=20))
    print(f"\nDevice:  {session.device} ({session.device_name})")
    print(f"Latency: {latency:.2f} ms for {len(tokens)} sentences of {tokens.shape[1]} tokens")


if __name__ == "__main__":
    main()
