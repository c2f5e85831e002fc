"""Parallel text from a TSV file with a heading row."""

import csv
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ParallelTurn:
    """One message or sentence in several languages."""

    texts: dict[str, str]  # by language, the one that it was written in first
    conversation: str


def read_turns(path: Path) -> list[ParallelTurn]:
    """Read a table with a column for each language, or with source and target columns.

    The second kind names each row's languages in `source_language` and `target_language`.
    """
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [
        ParallelTurn(_texts(row), row.get("conversation") or row.get("document", ""))
        for row in rows
    ]


def _texts(row: dict[str, str]) -> dict[str, str]:
    if "source_language" in row:
        return {row[f"{side}_language"]: row[side] for side in ("source", "target")}
    return {column: text for column, text in row.items() if len(column) == 2}
