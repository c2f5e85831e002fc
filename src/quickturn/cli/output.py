"""The labelled rows that commands print."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from quickturn.models.registry import ModelRegistry

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """Remove the characters with which a model could move the cursor or reverse the line."""
    return " ".join(_CONTROLS.sub(" ", text).split())


def counted(count: int, one: str, many: str) -> str:
    """Return a number with its noun."""
    return f"{count:,} {one if count == 1 else many}"


def row(label: str, value: str) -> None:
    """Print a label and its value."""
    typer.echo(f"{label:<16}{value}")


@contextmanager
def timed(label: str) -> Iterator[list[str]]:
    """Print a row with the time that a block took, and any notes that it adds to the list."""
    notes: list[str] = []
    started = time.perf_counter()
    yield notes
    row(label, ", ".join([f"{(time.perf_counter() - started) * 1000:.0f} ms", *notes]))


def describe_models(models: "ModelRegistry", *, providers: bool = False) -> list[str]:
    """Return a row for each model and remote in use, and a line for each fallback."""
    in_use = models.in_use()
    names = [f"{model.job.replace('_', ' '):<16}{model.id}" for model in in_use]
    if providers:
        names = [f"{name} ({model.provider})" for name, model in zip(names, in_use, strict=True)]
    names += [f"{'remote':<16}{server.label}" for server in models.settings.remote]
    return names + [model.fallback for model in in_use if model.fallback]
