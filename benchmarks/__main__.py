"""Measure the figures that the docs publish, on this machine."""

import argparse
import os
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.run import PEERS, ROOT, Run
from benchmarks.suite import BENCHMARKS, Benchmark, Outcome, run_isolated


def make_parser() -> argparse.ArgumentParser:
    """Describe the command line."""
    peers = "\n".join(f"  {name}={value}" for name, value in PEERS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"peers:\n{peers}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="names or patterns; all by default")
    add("--list", action="store_true", help="list the benchmarks, with their rough durations")
    add("--quick", action="store_true", help="use a small sample, and judge no target")
    add("--data", type=Path, default=ROOT.parent / "shared" / "data", help="the corpora's folder")
    add("--firefox", type=Path, metavar="FOLDER", help="Firefox's English and Portuguese models")
    add("--peer", action="append", default=[], metavar="NAME=VALUE", help="see below")
    add("--no-install", action="store_true", help="skip the peers that uv would have to install")
    return parser


def print_list(benchmarks: list[Benchmark]) -> None:
    """Print a line for each benchmark, and their total duration."""
    for benchmark in benchmarks:
        print(f"{benchmark.name:<24}{benchmark.minutes:>4} min  {benchmark.summary}")
    print(f"{'In all':<24}{sum(benchmark.minutes for benchmark in benchmarks):>4} min")


def main() -> None:
    """Run the chosen benchmarks in turn. Exit with 1 if any failed or missed a target."""
    parser = make_parser()
    arguments = parser.parse_args()
    patterns = arguments.names or ["*"]
    for pattern in patterns:
        if not any(fnmatch(benchmark.name, pattern) for benchmark in BENCHMARKS):
            parser.error(f"there is no benchmark '{pattern}'; --list names them")
    chosen = [b for b in BENCHMARKS if any(fnmatch(b.name, pattern) for pattern in patterns)]
    if arguments.list:
        print_list(chosen)
        return

    peers = {}
    for peer in arguments.peer:
        name, _, value = peer.partition("=")
        if name not in PEERS or not value:
            parser.error(f"--peer takes NAME=VALUE, where NAME is one of {', '.join(PEERS)}")
        peers[name] = value
    run = Run(
        data=arguments.data.resolve(),
        quick=arguments.quick,
        firefox_folder=arguments.firefox,
        peers=peers,
        may_install=not arguments.no_install,
        database_url=os.environ.get("BENCHMARK_DATABASE_URL"),
    )

    outcomes = {benchmark.name: run_isolated(benchmark, run) for benchmark in chosen}
    print()
    for outcome in Outcome:
        if names := [name for name in outcomes if outcomes[name] is outcome]:
            print(f"{outcome.value}: {', '.join(names)}")
    if {Outcome.MISSED, Outcome.FAILED} & set(outcomes.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
