"""Builds a voice of either family."""

from pathlib import Path


def build(source: Path, target: Path) -> None:
    if source.with_name(f"{source.name}.json").is_file():
        from quickturn.models.piper_build import build as build_family
    else:
        from quickturn.models.kokoro_build import build as build_family
    build_family(source, target)
