"""The database. Its modules import SQLAlchemy, so import them late."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar

from quickturn.runtime.settings import Settings

FILE_NAME = "quickturn.db"
JOBS_FOLDER = "jobs"
CALLS_FOLDER = "calls"
RECORDINGS_FOLDER = "recordings"
UNFINISHED_FOLDER = "unfinished"
PHRASE_CACHE_FILE = "phrases-1.jsonl"
ERASURE_FILE = "last-erasure"  # changes with each erasure, so that running servers learn of it
SHARE_FOLDER = "share"
SHARE_KEY_FILE = f"{SHARE_FOLDER}/key"
EXPERIMENTS_FILE = "experiments.json"
THREADS = 16  # they mostly wait, so their number does not follow the cores

P = ParamSpec("P")
T = TypeVar("T")

_POOL = ThreadPoolExecutor(THREADS, "quickturn-store")


def database_file(settings: Settings) -> Path:
    """Return the path of the SQLite database."""
    return settings.home / FILE_NAME


def has_database(settings: Settings) -> bool:
    """Whether there is a database to open. SQLite has no file until something is stored."""
    return bool(settings.database_url) or database_file(settings).exists()


async def in_store_thread(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but a database that stalls cannot take other work's threads."""
    call = partial(contextvars.copy_context().run, partial(work, *args, **kwargs))
    return await asyncio.get_running_loop().run_in_executor(_POOL, call)
