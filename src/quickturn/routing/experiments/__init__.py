"""A/B experiments between two configurations, and canaries that roll back by themselves."""

from pathlib import Path

from quickturn.runtime.settings import Settings


def experiments_file(settings: Settings) -> Path:
    """Return where a home keeps its experiments. The file exists once one has been started."""
    return settings.home / "experiments.json"
