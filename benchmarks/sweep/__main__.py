"""Times every feature through every interface, on a small input and on ten times as much."""

import argparse
import math
import secrets
import time
from fnmatch import fnmatch
from statistics import median
from typing import Any

from benchmarks.sweep import files, hearing, table, talking, text
from benchmarks.sweep.author import Author
from benchmarks.sweep.bench import INTERFACES, Bench, Feature, Interface

# Imports come last: once a home has a database, every translation there opens it.
FEATURES: list[Feature[Any, Any]] = [
    *talking.features(),
    *hearing.features(),
    *text.features(),
    *files.features(),
    *text.imports(),
]
MOST_ROUNDS = 9


class Sweep:
    def __init__(self, bench: Bench, seed: str, scale: int, cell_s: float) -> None:
        self._bench, self._seed, self._scale, self._cell_s = bench, seed, scale, cell_s

    def row(self, feature: Feature[Any, Any], interface: Interface) -> table.Row:
        if interface != "cli":  # a command's user waits for its start every time
            self._seconds(feature, interface, feature.small, "warming")
        small = feature.small * self._scale
        times_ms = [self._median_ms(feature, interface, n) for n in (small, small * table.LARGER)]
        return table.Row(feature.name, f"{small} {feature.unit}", interface, *times_ms)

    def _median_ms(self, feature: Feature[Any, Any], interface: Interface, size: int) -> float:
        times_s: list[float] = []
        while not times_s or (sum(times_s) < self._cell_s and len(times_s) < MOST_ROUNDS):
            times_s.append(self._seconds(feature, interface, size, f"round {len(times_s)}"))
        return 1000 * median(times_s)

    def _seconds(
        self, feature: Feature[Any, Any], interface: Interface, size: int, turn: str
    ) -> float:
        author = Author(f"{self._seed} {feature.name} {size}", f"{interface} {turn}")
        given = feature.make(self._bench, author, size)
        started_s = time.perf_counter()
        answer = feature.ways[interface](self._bench, given)
        seconds = time.perf_counter() - started_s
        if not feature.is_real(self._bench, given, answer):
            raise ValueError(f"its output is wrong: {answer!r:.1000}")
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    names = ", ".join(feature.name for feature in FEATURES)
    parser.add_argument("features", nargs="*", default=["*"], help=f"names or patterns: {names}")
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--translator", default="google-t5/t5-small", help="a model from English")
    parser.add_argument("--to", default="de", help="a language in Latin letters")
    parser.add_argument("--seed", default=secrets.token_hex(3), help="by default, a new one")
    parser.add_argument("--scale", type=int, default=1, help="multiplies both sizes")
    parser.add_argument("--cell-s", type=float, default=0.8, help="repeat a cell for this long")
    args, gaps = parser.parse_args(), list[tuple[float, str]]()
    chosen = [f for f in FEATURES if any(fnmatch(f.name, pattern) for pattern in args.features)]
    if not any(interface in feature.ways for feature in chosen for interface in args.through):
        parser.error(f"no such feature has that interface. The features are {names}.")

    print(f"Seed {args.seed}\n{table.HEADER}")
    with Bench(args.translator, args.to) as bench:
        sweep = Sweep(bench, args.seed, args.scale, args.cell_s)
        for feature in chosen:
            rows: dict[Interface, table.Row] = {}
            for interface in filter(args.through.__contains__, feature.ways):
                try:
                    rows[interface] = sweep.row(feature, interface)
                except Exception as error:  # the other cells are still worth having
                    gaps.append((math.inf, f"{feature.name} through {interface} failed: {error}"))
                else:
                    print(table.line(rows[interface], rows.get("python")), flush=True)
            gaps += table.gaps(rows)
    print("\nGaps, the worst first:" if gaps else "\nNo gaps.")
    for _, gap in sorted(gaps, reverse=True):
        print(f"  {gap}")
    raise SystemExit(bool(gaps))


if __name__ == "__main__":
    main()
