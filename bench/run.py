"""Checks and times the benchmark's rows on the GPU beside torch.compile, and prints the table."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

import tenon
import zoo


@dataclass
class Result:
    network: str
    batch: int
    device: str
    milliseconds: float
    error: float
    first_result_seconds: float
    steps: list[tenon.Step] = field(repr=False)
    peer_milliseconds: float | None = None


class Peer:
    """A process of peer.py. It starts to compile at once."""

    def __init__(self, network: str, batch: int, precision: str) -> None:
        command = [
            sys.executable,
            str(Path(__file__).with_name("peer.py")),
            network.removesuffix("_dynamo"),
            str(batch),
            precision,
        ]
        limits = {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "2"}
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | limits,
        )

    def wait_until_ready(self) -> None:
        if "ready\n" not in (self._process.stdout or []):
            sys.exit(
                "the peer failed; it needs torch, torchvision, timm and transformers. "
                "--no-peer leaves it out"
            )

    def time(self) -> float:
        return float(self._process.communicate("\n")[0].split()[-1])


def expected_outputs(network: str, batch: int, folder: Path) -> zoo.Arrays:
    return zoo.Oracle(zoo.model_path(network, folder), optimize=True).run(
        zoo.make_inputs(network, batch)
    )


def measure(
    network: str, batch: int, expected: zoo.Arrays, arguments: argparse.Namespace
) -> Result:
    inputs = zoo.make_inputs(network, batch)
    start = time.perf_counter()
    engine = tenon.build(
        zoo.model_path(network, arguments.models),
        arguments.precision,
        {name: array.shape for name, array in inputs.items()},
    )
    session = engine.session("cuda")
    outputs = session.run(inputs)
    seconds = time.perf_counter() - start
    milliseconds = statistics.median(session.benchmark(inputs))
    return Result(
        network,
        batch,
        session.device_name,
        milliseconds,
        zoo.relative_error(outputs, expected),
        seconds,
        session.profile(inputs),
    )


def print_table(results: list[Result], precision: str) -> None:
    print(f"{results[0].device}, {precision}\n")
    print("| network | batch | Tenon, ms | peer, ms | peer / Tenon | error | first result, s |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    ratios = []
    for row in results:
        peer = "- | -"
        if row.peer_milliseconds is not None:
            ratios.append(row.peer_milliseconds / row.milliseconds)
            peer = f"{row.peer_milliseconds:.3f} | {ratios[-1]:.2f}"
        print(
            f"| {row.network} | {row.batch} | {row.milliseconds:.3f} | {peer} "
            f"| {row.error:.1e} | {row.first_result_seconds:.1f} |"
        )
    if ratios:
        print(f"\ngeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


def parse_row(text: str) -> tuple[str, int]:
    network, _, batch = text.partition(":")
    if network not in zoo.NETWORKS or not (batch or "1").isdigit():
        raise argparse.ArgumentTypeError(f"a row is NETWORK:BATCH, with one of {zoo.NETWORKS}")
    return network, int(batch or "1")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        type=parse_row,
        default=zoo.ROWS,
        help="NETWORK:BATCH; all eleven by default",
    )
    parser.add_argument("--precision", default="fp16", choices=list(zoo.LIMITS))
    parser.add_argument("--no-peer", action="store_true", help="time Tenon alone")
    parser.add_argument(
        "--models",
        type=Path,
        default=Path(__file__).parents[1] / "build" / "zoo",
        help="where to keep the ONNX files",
    )
    parser.add_argument(
        "--json", type=Path, help="also write the results, with each step's time, to this file"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    rows = arguments.rows
    peers = (
        []
        if arguments.no_peer
        else [Peer(name, batch, arguments.precision) for name, batch in rows]
    )
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda name: zoo.model_path(name, arguments.models), {name for name, _ in rows}
            )
        )
        expected = list(
            pool.map(lambda row: expected_outputs(row[0], row[1], arguments.models), rows)
        )
    for peer in peers:
        peer.wait_until_ready()
    peer_times = [peer.time() for peer in peers]
    results = []
    for index, (network, batch) in enumerate(rows):
        results.append(measure(network, batch, expected[index], arguments))
        results[-1].peer_milliseconds = peer_times[index] if peers else None
        print(results[-1], file=sys.stderr, flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(result) for result in results], indent=1))
    print_table(results, arguments.precision)
    limit = zoo.LIMITS[arguments.precision]
    if any(result.error > limit for result in results):
        sys.exit(f"an error is above the limit of {limit}")


if __name__ == "__main__":
    try:
        main()
    except tenon.Error as error:
        sys.exit(f"error: {error}")
