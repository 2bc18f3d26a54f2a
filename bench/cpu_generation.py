"""Generates text on the CPU beside ONNX Runtime, and compares the tokens and the times.

Each FOLDER is what Optimum or ONNX Runtime's model builder exports; docs/generation.md has the
commands. The runtimes take turns as in cpu.py, but in one process. All are fed the token that ONNX
Runtime has chosen, so that they do the same work even after one has chosen another.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

import accuracy
import cpu
import cpu_worker
import tenon
from zoo import Arrays

PAST, PRESENT = "past_key_values", "present"
TURN_TOKENS = 8
#: The prompt is as much of this as fits, and ends in the middle of a sentence.
TEXT = Path(__file__).parents[1] / "docs" / "architecture.md"
SENTENCES = """translate English to German: The old house by the river was sold last year. Its new
owners have repaired the roof, planted a garden, and opened a small school for the children of the
village, who used to walk for an hour each morning."""

Run = Callable[[Arrays], Arrays]


class Export:
    """A decoder, and the encoder that it may have."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.encoder = next(folder.glob("encoder_model.onnx"), None)
        self.decoder = folder / ("decoder_model_merged.onnx" if self.encoder else "model.onnx")
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.text = tokenizer.encode(SENTENCES if self.encoder else TEXT.read_text()).ids
        self.settings = folder / "genai_config.json"
        #: Whether it is the model builder's, whose attention is GroupQueryAttention.
        self.is_built = self.settings.exists()

    def empty_caches(self, session: Any, length: int = 0) -> Arrays:
        ports = [port for port in session.get_inputs() if port.name.startswith(PAST)]
        _, heads, _, features = ports[0].shape
        if self.is_built:
            features = json.loads(self.settings.read_text())["model"]["decoder"]["head_size"]
        return {port.name: np.zeros((1, heads, length, features), np.float32) for port in ports}

    def prompt(self, length: int) -> tuple[Arrays, list[int]]:
        """The encoder's inputs, and the decoder's first tokens."""
        if not self.encoder:
            return {}, self.text[:length]
        config = json.loads((self.folder / "config.json").read_text())
        start = [config["decoder_start_token_id"]]
        if "num_mel_bins" in config:
            shape = (1, config["num_mel_bins"], 2 * config["max_source_positions"])
            noise = np.random.default_rng(0).standard_normal(shape, np.float32)
            return {"input_features": noise / 4}, start
        ids = np.array([self.text])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}, start


def named(session: Any) -> Run:
    """ONNX Runtime's session, with outputs by name."""
    names = [port.name for port in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def feeding_back(run: Run, empty: Arrays) -> Run:
    caches = dict(empty)

    def step(inputs: Arrays) -> Arrays:
        outputs = run(inputs | caches)
        for name in caches:
            # A merged decoder gives an empty output for a cache that it only reads.
            if (cache := outputs[name.replace(PAST, PRESENT)]).size > 0:
                caches[name] = cache
        return outputs

    return step


def sharing_buffers(session: Any, buffers: Arrays) -> Run:
    """ONNX Runtime's own way to keep GroupQueryAttention's caches in place."""
    binding, held = session.io_binding(), []
    for name, zeros in buffers.items():
        held.append(onnxruntime.OrtValue.ortvalue_from_numpy(zeros))
        binding.bind_ortvalue_input(name, held[-1])
        binding.bind_ortvalue_output(name.replace(PAST, PRESENT), held[-1])

    def step(inputs: Arrays) -> Arrays:
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        return {"logits": binding.get_outputs_as_ortvaluevector()[len(held)].numpy()}

    return step


@dataclass
class Way:
    """One way to generate, and what it did."""

    encode: Run | None
    #: Gives a decoder whose caches are empty.
    start: Callable[[], Run]
    first_ms: list[float] = field(default_factory=list)
    token_ms: list[float] = field(default_factory=list)
    logits: list[np.ndarray] = field(default_factory=list)

    def tokens(self) -> np.ndarray:
        return np.array(self.logits).argmax(-1)  # type: ignore[no-any-return]


class Comparison:
    def __init__(self, export: Export, threads: int, capacity: int) -> None:
        def peer(path: Path) -> Any:
            return cpu_worker.onnxruntime_session(onnxruntime, str(path), threads)

        def ours(path: Path, **options: Any) -> tenon.Session:
            engine = tenon.load(tenon.build(path, **options).serialize())
            return engine.session("cpu", threads=threads)

        def restarted() -> Run:
            keeping.reset_state()
            return keeping.run

        self.export, self.clock = export, cpu_worker.clock_for(threads)
        theirs, plain = peer(export.decoder), ours(export.decoder)
        keeping = ours(export.decoder, state={f"{PAST}.*": f"{PRESENT}.*"}, capacity=capacity)
        self.ports = {port.name for port in theirs.get_inputs()}
        empty = export.empty_caches(theirs)
        encoders = (named(peer(export.encoder)), ours(export.encoder).run) if export.encoder else ()
        their_encoder, our_encoder = encoders or (None, None)
        self.ways = {
            "peer": Way(their_encoder, lambda: feeding_back(named(theirs), empty)),
            "fed back": Way(our_encoder, lambda: feeding_back(plain.run, empty)),
            "state": Way(our_encoder, restarted),
        }
        if export.is_built:
            buffers = export.empty_caches(theirs, capacity)
            self.ways["peer in place"] = Way(None, lambda: sharing_buffers(theirs, buffers))

    def begin(self, way: Way, length: int) -> Callable[[int], None]:
        """Runs the prompt, and returns what runs each further token."""
        source, prompt = self.export.prompt(length)
        decode, past = way.start(), 0
        context: dict[str, Any] = {}

        def advance(ids: list[int]) -> None:
            nonlocal past
            inputs = context | {
                "input_ids": np.array([ids]),
                "attention_mask": np.ones((1, past + len(ids)), np.int64),
                "position_ids": np.arange(past, past + len(ids))[None],
                "cache_position": np.arange(past, past + len(ids)),
                "use_cache_branch": np.array([past > 0]),
            }
            outputs = decode({name: inputs[name] for name in self.ports & inputs.keys()})
            way.logits.append(outputs["logits"][0, -1].copy())
            past += len(ids)

        def next_token(token: int) -> None:
            start = self.clock()
            advance([token])
            way.token_ms.append(1e3 * (self.clock() - start))

        way.logits, way.token_ms = [], []
        cpu_worker.settle()
        start = self.clock()
        if way.encode:
            context["encoder_hidden_states"] = way.encode(source)["last_hidden_state"]
            context["encoder_attention_mask"] = source.get("attention_mask")
        advance(prompt)
        way.first_ms.append(1e3 * (self.clock() - start))
        return next_token

    def generate(self, length: int, tokens: int, prompts: int) -> None:
        """Each prompt has a new length, as real ones do. The tokens follow the last."""
        for way in self.ways.values():
            way.first_ms = []
        for shorter in reversed(range(prompts)):
            steps = [self.begin(way, length - shorter) for way in self.ways.values()]
        chosen = self.ways["peer"].logits
        for first in range(0, tokens, TURN_TOKENS):
            for step in steps:
                cpu_worker.settle()
                for index in range(first, min(first + TURN_TOKENS, tokens)):
                    step(int(chosen[index].argmax()))

    def row(self) -> tuple[list[str], bool]:
        """With state, the peer's time is that of its faster way. Also tells if the tokens agree."""
        peer, fed, kept = (self.ways[name] for name in ("peer", "fed back", "state"))
        peers = [way for name, way in self.ways.items() if name.startswith("peer")]
        cells = []
        for ours, rivals, times in [
            (kept, peers, "first_ms"),
            (kept, peers, "token_ms"),
            (fed, [peer], "token_ms"),
        ]:
            own, *others = (statistics.median(getattr(way, times)) for way in (ours, *rivals))
            cells += [f"{own:.0f}" if own >= 100 else f"{own:.3g}", f"{min(others) / own:.2f}"]
        same = (fed.tokens() == peer.tokens()) & (kept.tokens() == peer.tokens())
        found = {"fed back": np.array(fed.logits), "state": np.array(kept.logits)}
        error = accuracy.relative_error(found, dict.fromkeys(found, np.array(peer.logits)))
        return [*cells, f"{same.sum()} of {same.size}", f"{error:.0e}"], bool(same.all())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--contexts", type=int, nargs="+", default=[32, 2000], help="of decoders")
    parser.add_argument("--tokens", type=int, default=63, help="to generate after the first")
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    onnxruntime.set_default_logger_severity(3)
    rows, wrong = [], set()
    for export in map(Export, given.folders):
        contexts = [1] if export.encoder else given.contexts
        for threads in given.threads:
            comparison = Comparison(export, threads, max(contexts) + given.tokens + 8)
            comparison.generate(8, 2, 1)  # Packs the weights, and touches their pages.
            for context in contexts:
                comparison.generate(context, given.tokens, 1 if context > 256 else 3)
                cells, agrees = comparison.row()
                rows.append([export.folder.name, str(threads), str(context), *cells])
                print(*rows[-1], sep="  ", file=sys.stderr)
                if not agrees:
                    wrong.add(export.folder.name)
    header = ["model", "threads", "context", "first token, ms", "speed", "a token, ms", "speed"]
    cpu.print_table([*header, "fed back, ms", "speed", "same tokens", "logits' error"], rows)
    if wrong:
        sys.exit(f"The tokens differ for {sorted(wrong)}")


if __name__ == "__main__":
    main()
