"""Checks and times a suite of weightless graphs beside PyTorch, and prints the table."""

import argparse
import importlib
import json
import math
import statistics
import sys
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import accuracy
import tenon
from run import cell
from wide import sketch, weightless
from wide.measure import Measurement, device_name, measure
from wide.oracle import expected_outputs
from wide.record import Record
from wide.workers import Failure, Task, Turns, run_all

#: Each is a module with its definitions in PyTorch, and a folder of graphs.
SUITES = ("networks", "operators", "held_out")
#: Rows without a peer, which would take too long to compile.
ALONE = ("sdxl_unet",)


@dataclass
class Result:
    network: str
    device: str
    milliseconds: float
    peer_milliseconds: float | None
    #: None if the oracle has failed.
    error: float | None
    error_limit: float
    steps: list[tenon.Step]


def definitions(suite: str) -> Any:
    """Only the peer and the exporter need PyTorch."""
    return importlib.import_module(f"wide.{suite}")


def time_peer(suite: str, name: str, turns: Turns) -> dict[str, float]:
    from wide import peers

    module = definitions(suite)
    if suite == "operators":
        return peers.time_operator(module.NETWORKS[name], name in module.WAITING, turns)
    return peers.time_network(module.NETWORKS[name], turns)


def list_tasks(arguments: argparse.Namespace, record: Record) -> list[tuple[Any, Task]]:
    """What takes longest comes first: peers that compile, and the rows with the most weights."""
    graphs = {name: weightless.graph_path(arguments.suite, name) for name in arguments.rows}
    ours: list[tuple[Any, Task]] = []
    peers: list[tuple[Any, Task]] = []
    for name in sorted(graphs, key=lambda name: -weightless.weight_count(graphs[name])):
        tuning = {} if arguments.retune else record.tuning.get(name, {})
        settings = arguments.models, arguments.device, arguments.precision, tuning
        ours.append(((name, "Tenon"), partial(measure, graphs[name], *settings)))
        if name not in record.expected:
            task = partial(expected_outputs, graphs[name], arguments.models)
            ours.append(((name, "the oracle"), task))
        has_peer = not arguments.no_peer and arguments.precision == "fp16" and name not in ALONE
        if has_peer and name not in record.peers:
            peers.append(((name, "the peer"), partial(time_peer, arguments.suite, name)))
    return ours + peers if arguments.suite == "operators" else peers + ours


def print_costliest(steps: list[tenon.Step], count: int) -> None:
    """Steps that are alike share a line."""
    alike = defaultdict(list)
    for step in steps:
        if not step.on_host:
            alike[step.kernel, step.result, step.operations].append(step)
    times = {key: sum(step.milliseconds for step in group) for key, group in alike.items()}
    for key in sorted(times, key=lambda key: -times[key])[:count]:
        floor = sum(step.floor_milliseconds for step in alike[key])
        print(
            f"  {times[key]:8.4f} ms, {cell(times[key] / floor if floor else None, 1):>5} x floor, "
            f"{sum(step.rounds for step in alike[key]):3} x {' | '.join(key):.170}"
        )


def measure_all(arguments: argparse.Namespace, record: Record) -> dict[str, Measurement]:
    """Adds to the record what it lacks."""
    rows = {}
    tasks = list_tasks(arguments, record)
    for (name, who), result in run_all(tasks, arguments.jobs, arguments.seconds):
        if isinstance(result, Failure):
            print(f"{name}: {who} failed: {result.cause:.600}")
        elif who == "Tenon":
            rows[name] = result
            record.tuning[name] = record.tuning.get(name, {}) | result.tuning
            print(
                f"{name}: {result.milliseconds:.4f} ms (built in {result.build_seconds:.1f} s; "
                f"{result.gpu_seconds:.1f} s on the GPU)"
            )
            print_costliest(result.steps, arguments.steps)
        elif who == "the oracle":
            record.expected[name] = result
        else:
            record.peers[name] = result
        sys.stdout.flush()
    return rows


def judge(name: str, row: Measurement, record: Record, precision: str) -> Result:
    peer = record.peers.get(name, {}) if precision == "fp16" else {}
    expected = record.expected.get(name)
    return Result(
        name,
        record.device,
        row.milliseconds,
        peer.get("milliseconds"),
        None if expected is None else sketch.relative_error(row.outputs, expected),
        max(accuracy.LIMITS[precision], 1.5 * peer.get("error", 0)),
        [step for step in row.steps if not step.on_host],
    )


def print_table(results: list[Result]) -> None:
    titles = ["row", "Tenon, ms", "peer, ms", "peer / Tenon", "floor, ms", "steps", "error"]
    lines, ratios = [titles, ["---"] * len(titles)], {}
    for row in results:
        if row.peer_milliseconds and row.milliseconds:
            ratios[row.network] = row.peer_milliseconds / row.milliseconds
        lines.append(
            [
                row.network,
                *(cell(time, 3) for time in (row.milliseconds, row.peer_milliseconds)),
                cell(ratios.get(row.network), 2),
                cell(math.fsum(step.floor_milliseconds for step in row.steps) or None, 3),
                str(len(row.steps)),
                "-" if row.error is None else f"{row.error:.1e}",
            ]
        )
    print("", *(f"| {' | '.join(cells)} |" for cells in lines), "", sep="\n")
    if ratios:
        lowest = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        print(
            f"peer / Tenon over {len(ratios)} rows: geometric mean {mean:.2f}, "
            f"lowest {ratios[lowest]:.2f} ({lowest})"
        )


def run_suite(arguments: argparse.Namespace) -> None:
    record = Record(arguments.record, device_name(arguments.device))
    rows = measure_all(arguments, record)
    record.save()
    results = [
        judge(name, rows[name], record, arguments.precision)
        for name in arguments.rows
        if name in rows
    ]
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(result) for result in results]))
    print(f"\n{record.device}, {arguments.precision}")
    print_table(results)
    right = {
        row.network for row in results if row.error is not None and row.error <= row.error_limit
    }
    if bad := [name for name in arguments.rows if name not in right]:
        sys.exit(f"not run, not checked, or above the error's limit: {', '.join(bad)}")
