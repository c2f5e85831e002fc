"""The package index that the user has set for uv or pip."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from platformdirs import PlatformDirs, user_config_path
from platformdirs.unix import Unix

INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_WINDOWS = sys.platform == "win32"


def index_url() -> str:
    urls = chain(
        map(os.environ.get, INDEX_VARIABLES),
        _read(_uv_files(), _uv_url),
        _read(_pip_files(), _pip_url),
    )
    url = next(filter(None, urls), "https://pypi.org/simple")
    return re.sub(r"^[\w.-]+=", "", url).rstrip("/")  # uv also takes NAME=URL


def _read(files: Iterable[Path], find_url: Callable[[str], object]) -> Iterator[str]:
    for file in files:
        # Reporting a broken file is left to the program that owns it.
        with suppress(OSError, ValueError, TypeError, AttributeError, configparser.Error):
            if isinstance(url := find_url(file.read_text("utf-8-sig", errors="replace")), str):
                yield url


def _uv_url(text: str) -> object:
    config = tomllib.loads(text)
    defaults = (index.get("url") for index in config.get("index", []) if index.get("default"))
    return next(defaults, config.get("index-url") or config.get("pip", {}).get("index-url"))


def _pip_url(text: str) -> object:
    config = configparser.RawConfigParser(default_section="global")
    config.read_string(text)
    section = config["install" if "install" in config else "global"]
    return section.get("index-url") or section.get("index_url")


def _uv_files() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    folders = [Path.cwd(), *Path.cwd().parents, *_config_folders("uv"), Path("/etc/uv")]
    return [folder / "uv.toml" for folder in folders]


def _pip_files() -> list[Path]:
    user, system = _config_folders("pip")
    legacy = Path.home() / ("pip" if _WINDOWS else ".pip")
    folders = [Path(sys.prefix), user_config_path("pip", appauthor=False, roaming=True)]
    folders += [user, legacy, system, Path("/etc")]
    files = [folder / ("pip.ini" if _WINDOWS else "pip.conf") for folder in folders]
    return [Path(os.environ.get("PIP_CONFIG_FILE", os.devnull)), *files]


def _config_folders(program: str) -> tuple[Path, Path]:
    """The user's and the system's. Both programs follow XDG on macOS too."""
    kind = PlatformDirs if _WINDOWS else Unix
    folders = kind(program, appauthor=False, roaming=True)
    return folders.user_config_path, folders.site_config_path
