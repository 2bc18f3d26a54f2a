"""Times drawn models step by step, and lists the steps that are furthest from their floors."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import partial

import tenon
from wide.kinds import KINDS, draw, kind_of
from wide.measure import prepared_session
from wide.workers import Failure, Turns, run_all

#: A shorter step is mostly its launch, and is not counted.
LEAST_MILLISECONDS = 0.02
NEAR, FAR = 4, 20


@dataclass
class Found:
    seed: int
    model: str
    step: tenon.Step

    @property
    def over_floor(self) -> float:
        return self.step.milliseconds / self.step.floor_milliseconds


def time_drawn(seed: int, device: str, turns: Turns) -> list[Found]:
    drawing, model = draw(seed)
    session = prepared_session(tenon.build(model, "fp16"), drawing.inputs, device, turns)
    with turns.alone():
        steps = session.profile(drawing.inputs)
    return [Found(seed, " ".join(drawing.text), step) for step in steps if not step.on_host]


def is_counted(step: tenon.Step) -> bool:
    return step.floor_milliseconds > 0 and step.milliseconds >= LEAST_MILLISECONDS


def print_report(found: list[Found], listed: int) -> None:
    by_kind = defaultdict(list)
    for each in found:
        by_kind[kind_of(each.seed)].append(each.over_floor)
    print(
        f"| kind | steps | median over floor | worst | beyond {NEAR} |",
        "| --- " * 5 + "|",
        sep="\n",
    )
    for kind, ratios in sorted(by_kind.items(), key=lambda entry: -max(entry[1])):
        print(
            f"| {kind} | {len(ratios)} | {statistics.median(ratios):.1f} | {max(ratios):.1f} "
            f"| {sum(ratio > NEAR for ratio in ratios)} |"
        )
    print()
    for each in sorted(found, key=lambda each: -each.over_floor)[:listed]:
        step = each.step
        print(
            f"{each.over_floor:7.1f} x floor, {1000 * step.milliseconds:.0f} us: {step.kernel} | "
            f"{step.result} | {step.operations:.100}\n          seed {each.seed}: {each.model}"
        )
    near = sum(each.over_floor <= NEAR for each in found)
    print(
        f"\n{len(found)} steps of {1000 * LEAST_MILLISECONDS:.0f} us or more: "
        f"{near / len(found):.1%} are within {NEAR} times their floor, and "
        f"{sum(each.over_floor > FAR for each in found)} beyond {FAR} times"
    )


def run_sweep(arguments: argparse.Namespace) -> None:
    seeds = range(arguments.seed, arguments.seed + 4 * arguments.count * len(KINDS))
    wanted = [seed for seed in seeds if not arguments.kind or kind_of(seed) in arguments.kind]
    # Most models give a step that counts, so this many end the sweep only if something is wrong.
    tasks = [
        (seed, partial(time_drawn, seed, arguments.device))
        for seed in wanted[: 4 * arguments.count]
    ]
    found: list[Found] = []
    failures = 0
    for seed, result in run_all(tasks, arguments.jobs, arguments.seconds):
        if isinstance(result, Failure):
            failures += 1
            print(f"seed {seed} ({kind_of(seed)}) failed: {result.cause:.400}", flush=True)
            continue
        found += [each for each in result if is_counted(each.step)]
        if len(found) >= arguments.count:
            break
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(each) for each in found]))
    if not found:
        sys.exit("no step had both a floor and a time; only a GPU has floors")
    print_report(found, arguments.worst)
    if failures:
        sys.exit(f"{failures} models failed")


def save_drawn(arguments: argparse.Namespace) -> None:
    drawing, model = draw(arguments.seed)
    arguments.file.write_bytes(model)
    print(*drawing.text)
