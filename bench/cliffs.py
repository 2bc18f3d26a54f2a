"""Looks for models and shapes on which Tenon is slow."""

import argparse
import os
from pathlib import Path

import accuracy
import tenon
import zoo
from wide import suites, sweep, weightless
from wide.kinds import KINDS


def export(arguments: argparse.Namespace) -> None:
    from wide.export import export_weightless
    from wide.modules import make

    definitions = suites.definitions(arguments.suite).NETWORKS
    for name in arguments.names or definitions:
        if name not in definitions:
            raise SystemExit(f"there is no {name}; the rows are {', '.join(definitions)}")
        export_weightless(make(definitions[name]), weightless.graph_path(arguments.suite, name))


def natural(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("it must not be negative")
    return int(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def add_running_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--jobs",
        type=positive,
        default=min(8, max(1, len(os.sched_getaffinity(0)) // 2)),
        help="how many processes build and compile at once",
    )
    parser.add_argument("--seconds", type=float, help="stop after this time, and report the rest")
    parser.add_argument("--json", type=Path, help="also write the results, with every step, here")


def add_suite(parser: argparse.ArgumentParser, suite: str) -> None:
    def row(name: str) -> str:
        if name not in weightless.names(suite):
            raise argparse.ArgumentTypeError(f"the rows are {', '.join(weightless.names(suite))}")
        return name

    parser.set_defaults(command=suites.run_suite, suite=suite)
    parser.add_argument(
        "rows", nargs="*", type=row, default=weightless.names(suite), help="all by default"
    )
    add_running_flags(parser)
    parser.add_argument(
        "--precision", default="fp16", choices=list(accuracy.LIMITS), help="only fp16 has a peer"
    )
    parser.add_argument("--no-peer", action="store_true", help="do not time PyTorch")
    parser.add_argument(
        "--record",
        type=Path,
        help="take the peer's times, the expected outputs and Tenon's tuning from this file, and "
        "add those that it lacks",
    )
    parser.add_argument("--retune", action="store_true", help="ignore the record's tuning")
    parser.add_argument(
        "--steps", type=natural, default=5, help="how many costly steps a row lists"
    )
    parser.add_argument(
        "--models", type=Path, default=zoo.FOLDER / suite, help="where to keep the ONNX files"
    )


def add_sweep(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=sweep.run_sweep)
    parser.add_argument("--count", type=positive, default=500, help="how many steps to time")
    parser.add_argument("--seed", type=natural, default=0, help="that of the first model")
    parser.add_argument(
        "--kind",
        action="append",
        choices=list(KINDS),
        metavar="KIND",
        help="draw only these: %(choices)s",
    )
    parser.add_argument("--worst", type=natural, default=30, help="how many steps to list")
    add_running_flags(parser)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for suite in suites.SUITES:
        add_suite(
            commands.add_parser(suite, help=f"check and time wide/{suite}.py beside PyTorch"), suite
        )
    add_sweep(commands.add_parser("sweep", help="list drawn steps that are far from their floors"))
    drawing = commands.add_parser("draw", help="save one of the sweep's models")
    drawing.set_defaults(command=sweep.save_drawn)
    drawing.add_argument("seed", type=natural)
    drawing.add_argument("file", type=Path)
    exporting = commands.add_parser("export", help="make a suite's graphs again, with PyTorch")
    exporting.set_defaults(command=export)
    exporting.add_argument("suite", choices=suites.SUITES)
    exporting.add_argument("names", nargs="*", help="all by default")
    return parser.parse_args()


if __name__ == "__main__":
    chosen = parse_arguments()
    try:
        chosen.command(chosen)
    except (tenon.Error, OSError) as error:
        raise SystemExit(f"error: {error}") from None
