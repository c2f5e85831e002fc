"""Writes all that one workspace holds into a folder, in formats that other programs read."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json
from sqlalchemy import select

from quickturn.documents.jobs.folders import INPUT, OUTPUT
from quickturn.documents.messages import Job
from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.store import CALLS_FOLDER, JOBS_FOLDER, RECORDINGS_FOLDER
from quickturn.runtime.store.schema import jobs, memory
from quickturn.storage.stored import Stored
from quickturn.translation.memory import Entry
from quickturn.translation.memory.files import write_file
from quickturn.translation.memory.sql import GlossaryTables


def export(stored: Stored, owner: str, folder: Path) -> None:
    """Make a private folder of a workspace's own data. It appears only once it is whole."""
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty. Name a new folder.")
        with tempfile.TemporaryDirectory(".part", ".", folder.absolute().parent) as scratch:
            partial = Path(scratch) / "export"
            partial.mkdir(0o700)
            _write_memory(stored, owner, partial)
            _write_glossaries(stored, owner, partial / "glossaries")
            _write_jobs(stored, owner, partial / JOBS_FOLDER)
            for path in stored.call_files(owner):
                _copy(path, partial / CALLS_FOLDER / path.relative_to(stored.calls_folder(owner)))
            for path in stored.recording_files(owner):
                _copy(path, partial / RECORDINGS_FOLDER / path.name)
            with suppress(FileNotFoundError):
                folder.rmdir()
            partial.rename(folder)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {describe_os_error(error)}.") from error


def _write_memory(stored: Stored, owner: str, folder: Path) -> None:
    columns = memory.c[Entry._fields]
    with stored.database.reading() as connection:
        rows = connection.execute(select(*columns).filter_by(owner=owner).order_by(*columns))
        entries = [Entry(*row) for row in rows]
    if entries:
        write_file(folder / "memory.csv", entries)


def _write_glossaries(stored: Stored, owner: str, folder: Path) -> None:
    """Write each glossary under its id, because a name may be any text and may repeat."""
    tables = GlossaryTables(stored.database)
    for glossary in tables.all(owner):
        if glossary.owner != owner:
            continue
        folder.mkdir(exist_ok=True)
        described = {
            "name": glossary.name,
            "default": glossary.default,
            "case_sensitive": glossary.case_sensitive,
            "created": glossary.created,
        }
        (folder / f"{glossary.id}.json").write_bytes(to_json(described, indent=2))
        if terms := tables.terms(glossary.id):
            write_file(folder / f"{glossary.id}.csv", terms)


def _write_jobs(stored: Stored, owner: str, folder: Path) -> None:
    for row in stored.database.fetch(select(jobs.c.id).filter_by(owner=owner)):
        job = stored.jobs.get(row.id)
        if job is None:
            continue
        (folder / job.id).mkdir(parents=True)
        (folder / job.id / "job.json").write_bytes(_described(job))
        suffixes = {INPUT: Path(job.request.name).suffix, OUTPUT: Path(job.result_name).suffix}
        for name, data in stored.job_folders[job.id].read_all().items():
            (folder / job.id / f"{name}{suffixes.get(name, '')}").write_bytes(data)


def _described(job: Job) -> bytes:
    return to_json(job, indent=2, exclude={"key", "api_key", "review"})


def _copy(path: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):  # it has just expired
        shutil.copyfile(path, copy)
