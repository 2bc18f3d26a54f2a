"""Checks and times a suite of weightless graphs beside PyTorch, and prints the table."""

import argparse
import importlib
import json
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import accuracy
import tenon
from run import cell
from wide import sketch, weightless
from wide.measure import Measurement, measure
from wide.oracle import expected_outputs
from wide.workers import Failure, Task, Turns, run_all

#: Each is a module with its definitions in PyTorch, and a folder of graphs.
SUITES = ("networks", "operators")
#: Rows that are not in the mean: a peer for SDXL takes too long to compile.
APART = ("sdxl_unet",)

#: By row: "peer_milliseconds", "peer_error", the "expected" sketch, and Tenon's "tuning".
Record = dict[str, dict[str, Any]]


def definitions(suite: str) -> Any:
    """Only the peer and the exporter need PyTorch."""
    return importlib.import_module(f"wide.{suite}")


def time_peer(suite: str, name: str, turns: Turns) -> dict[str, float]:
    from wide import peers

    module = definitions(suite)
    if suite == "operators":
        return peers.time_operator(module.NETWORKS[name], name in module.WAITING, turns)
    return peers.time_network(module.NETWORKS[name], turns)


def list_tasks(arguments: argparse.Namespace, record: Record) -> Iterator[tuple[Any, Task]]:
    """The rows with the most weights come first, since their builds take longest."""
    graphs = {name: weightless.graph_path(arguments.suite, name) for name in arguments.rows}
    names = sorted(graphs, key=lambda name: -weightless.weight_count(graphs[name]))
    for name in names:
        if "peer_milliseconds" not in record[name] and name not in APART and not arguments.no_peer:
            yield (name, "the peer"), partial(time_peer, arguments.suite, name)
    for name in names:
        tuning = {} if arguments.retune else record[name].get("tuning", {})
        task = partial(measure, graphs[name], arguments.models, arguments.device, tuning)
        yield (name, "Tenon"), task
        if "expected" not in record[name]:
            yield (name, "the oracle"), partial(expected_outputs, graphs[name], arguments.models)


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


def error_of(row: Measurement, facts: dict[str, Any]) -> float | None:
    return sketch.relative_error(row.outputs, facts["expected"]) if "expected" in facts else None


def is_accurate(row: Measurement, facts: dict[str, Any]) -> bool:
    limit = max(accuracy.LIMITS["fp16"], 1.5 * facts.get("peer_error", 0))
    error = error_of(row, facts)
    return error is not None and error <= limit


def print_table(rows: dict[str, Measurement], record: Record) -> None:
    titles = ["row", "Tenon, ms", "peer, ms", "peer / Tenon", "floor, ms", "steps", "error"]
    lines, ratios = [titles, ["---"] * len(titles)], {}
    for name, row in rows.items():
        peer, error = record[name].get("peer_milliseconds"), error_of(row, record[name])
        if peer and row.milliseconds:
            ratios[name] = peer / row.milliseconds
        steps = [step for step in row.steps if not step.on_host]
        lines.append(
            [
                name,
                *(cell(time, 3) for time in (row.milliseconds, peer)),
                cell(ratios.get(name), 2),
                cell(math.fsum(step.floor_milliseconds for step in steps) or None, 3),
                str(len(steps)),
                "-" if error is None else f"{error:.1e}",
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


def measure_all(arguments: argparse.Namespace, record: Record) -> dict[str, Measurement]:
    """Adds to the record what it lacks."""
    rows = {}
    tasks = list_tasks(arguments, record)
    for (name, who), result in run_all(tasks, arguments.jobs, arguments.seconds):
        if isinstance(result, Failure):
            print(f"{name}: {who} failed: {result.cause:.600}")
        elif who == "Tenon":
            rows[name], record[name]["tuning"] = result, result.tuning
            print(
                f"{name}: {result.milliseconds:.4f} ms (built in {result.build_seconds:.1f} s; "
                f"{result.gpu_seconds:.1f} s on the GPU)"
            )
            print_costliest(result.steps, arguments.steps)
        else:
            record[name] |= {"expected": result} if who == "the oracle" else result
        sys.stdout.flush()
    return {name: rows[name] for name in arguments.rows if name in rows}


def run_suite(arguments: argparse.Namespace) -> None:
    record: Record = defaultdict(dict)
    if arguments.record and arguments.record.exists():
        record |= json.loads(arguments.record.read_text())
    rows = measure_all(arguments, record)
    if arguments.record:
        arguments.record.write_text(json.dumps(record))
    if arguments.json:
        steps = {name: [asdict(step) for step in row.steps] for name, row in rows.items()}
        results = [
            {
                "network": name,
                "device": row.device,
                "milliseconds": row.milliseconds,
                "peer_milliseconds": record[name].get("peer_milliseconds"),
                "error": error_of(row, record[name]),
                "steps": steps[name],
            }
            for name, row in rows.items()
        ]
        arguments.json.write_text(json.dumps(results))
    if rows:
        print(f"\n{next(iter(rows.values())).device}, fp16")
        print_table(rows, record)
    bad = [
        name
        for name in arguments.rows
        if name not in rows or not is_accurate(rows[name], record[name])
    ]
    if bad:
        sys.exit(
            f"these did not run, were not checked or are above the error's limit: {', '.join(bad)}"
        )
