"""Shows the progress of downloads and builds on stderr, so that stdout holds only results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False)
class ProgressStep:
    """A download or build that is under way."""

    label: str
    total_bytes: int | None
    done_bytes: int = 0


_steps: list[ProgressStep] = []


def under_way() -> list[ProgressStep]:
    """List what this process is downloading or building, for clients that cannot see its stderr."""
    return _steps.copy()


@contextmanager
def progress(
    label: str, total_bytes: int | None = None, *, quiet: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the bytes done so far. Without a total, show the time spent."""
    from rich import progress as bars
    from rich.console import Console

    figures = (
        [bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn()]
        if total_bytes
        else [bars.TimeElapsedColumn()]
    )
    console = Console(stderr=True, quiet=quiet)
    if not console.is_terminal:
        console.out(f"{label}...", highlight=False)
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        *figures,
        console=console,
        disable=quiet or not console.is_terminal,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total_bytes)
        step = ProgressStep(label, total_bytes)
        _steps.append(step)

        def show(done_bytes: int) -> None:
            step.done_bytes = done_bytes
            bar.update(task, completed=done_bytes)

        try:
            yield show
        finally:
            _steps.remove(step)
