"""Measures spendgate beside its peers, and prints a Markdown table. `ci/bench` sets it up and runs it."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import analyze
import proxy
import scenarios
import sweep
from bench import HERE, Bench, Row

BENCHMARKS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "cpu": proxy.cpu,
    "streams": proxy.slow_streams,
    "start": proxy.start,
    "million": proxy.million,
    "analyze": analyze.speed,
    "traces": analyze.traces,
    "gate": scenarios.gate,
    "growth": scenarios.growth,
    "template": scenarios.template,
    "suite": scenarios.suite,
    "large-suite": scenarios.large_suite,
    "sweep": scenarios.sweep_in_process,
    "layers": scenarios.layers,
    "sweep-python": scenarios.sweep_python,
    "sweep-pytest": sweep.pytest_example,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="ci/bench",
        description="Measures spendgate beside its peers. Exits with 1 if a target is missed.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument(
        "--rounds", type=int, default=5, help="a figure is the median of this many (default: 5)"
    )
    parser.add_argument("--beside", metavar="COMMIT", help="also build this commit, and measure it too")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--other", type=Path, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    for name in set(asked.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark `{name}`; choose from {', '.join(BENCHMARKS)}")
    if asked.rounds < 1:
        parser.error("--rounds is at least 1")

    def rows(name: str, build: Path, source: Path) -> Iterator[Row]:
        with tempfile.TemporaryDirectory(prefix="spendgate-bench-") as folder:
            yield from BENCHMARKS[name](Bench(build, source, asked.peers, Path(folder), asked.rounds))

    print("| Work | spendgate | Beside it | Result | Target | Load |\n|---|---|---|---|---|---|")
    all_met = True
    for name in asked.names or BENCHMARKS:
        for row in rows(name, asked.build, HERE.parent.parent):
            print(row, flush=True)
            all_met &= row.met
        try:
            for row in rows(name, asked.other / "target/dist", asked.other) if asked.beside else []:
                print(replace(row, work=f"At {asked.beside}: {row.work}", target="", met=True), flush=True)
        except SystemExit as why:
            print(f"{asked.beside} cannot do the work of `{name}`: {why}", file=sys.stderr)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
