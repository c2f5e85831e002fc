"""The times as a table, and the gaps among them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from benchmarks.sweep.bench import Interface

LARGER = 10
# Past these a cell is a gap. Each has slack for the inputs' wording and the machine's drift.
MOST_GROWTH, MOST_SHARE = 13, 0.3
FIXED_MS: dict[Interface, float] = {"python": 0, "cli": 1000, "http": 25, "socket": 25}

HEADER = (
    f"{'Feature':<16}{'Small input':<16}{'Interface':<10}{'Small, ms':>10}{'Large, ms':>10}"
    f"{'Growth':>8}{'Over Python, ms':>18}"
)


@dataclass(frozen=True)
class Row:
    feature: str
    size: str
    interface: Interface
    small_ms: float
    large_ms: float

    @property
    def growth(self) -> float:
        return self.large_ms / self.small_ms


def line(row: Row, python: Row | None) -> str:
    times = f"{row.small_ms:>10.1f}{row.large_ms:>10.1f}{row.growth:>7.1f}x"
    if python and python is not row:
        times += f"{row.small_ms - python.small_ms:>+10.0f}{row.large_ms - python.large_ms:>+8.0f}"
    return f"{row.feature:<16}{row.size:<16}{row.interface:<10}{times}"


def gaps(rows: Mapping[Interface, Row]) -> Iterator[tuple[float, str]]:
    """Of one feature: how many times its allowance each gap is, and what it is."""
    for interface, row in rows.items():
        name = f"{row.feature} through {interface}"
        if row.growth > MOST_GROWTH:
            yield row.growth / MOST_GROWTH, f"{name} grows {row.growth:.1f} times"
        if python := rows.get("python"):
            for size, ms, least_ms in (
                ("small", row.small_ms, python.small_ms),
                ("large", row.large_ms, python.large_ms),
            ):
                allowed_ms = FIXED_MS[interface] + MOST_SHARE * least_ms
                if (over_ms := ms - least_ms) > allowed_ms:
                    yield over_ms / allowed_ms, f"{name} adds {over_ms:.0f} ms to the {size} input"
