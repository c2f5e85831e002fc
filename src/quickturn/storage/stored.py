"""The database and the folders of one home, opened together and without an engine."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr
from sqlalchemy import func, select

from quickturn.documents.jobs.folders import open_folders
from quickturn.documents.jobs.table import JobTable
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import CALLS_FOLDER, RECORDINGS_FOLDER, SHARE_KEY_FILE, schema
from quickturn.runtime.store.database import open_database
from quickturn.runtime.store.keys import Keys, stored_keys
from quickturn.runtime.workspaces import (
    DEFAULT,
    check_new_name,
    find_owner,
    folder_name,
    name_of,
    owner_of_folder,
)


@dataclass(frozen=True)
class Workspace:
    """How much one workspace holds."""

    owner: str
    keys: tuple[str, ...]  # the names of those that open it
    entries: int
    glossaries: int
    jobs: int
    calls: int
    recordings: int  # files of remote replies
    shared: int  # of its entries and glossaries

    @property
    def name(self) -> str:
        return name_of(self.owner)


class Stored:
    """What a home and its database hold. Every method blocks, and servers may run meanwhile."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = open_database(settings)
        self.jobs = JobTable(self.database, settings, expires=False)
        self.job_folders = open_folders(self.database, settings.home)

    def close(self) -> None:
        self.database.close()

    def keys(self) -> Keys:
        """Return the keys, with the one that `serve --share` adds to the settings."""
        listed = list(self.settings.api_keys)
        with suppress(OSError):
            saved = (self.settings.home / SHARE_KEY_FILE).read_text("utf-8-sig", errors="replace")
            listed.append(SecretStr(saved.strip()))
        settings = self.settings.model_copy(update={"api_keys": tuple(listed)})
        return Keys(settings, stored_keys(self.database))

    def workspaces(self) -> list[Workspace]:
        """List `default`, and then by name each workspace that has a key or holds anything."""
        with self.database.reading() as connection:
            counts = []
            for table in (schema.memory, schema.glossaries, schema.jobs):
                by_owner = select(table.c.owner, func.count()).group_by(table.c.owner)
                counts.append(Counter({row[0]: row[1] for row in connection.execute(by_owner)}))
            shared = sum(
                connection.execute(select(func.count()).where(table.c.is_shared)).scalar_one()
                for table in (schema.memory, schema.glossaries)
            )
        entries, glossaries, jobs = counts
        keys = [key for key in self.keys().all() if not key.is_revoked]
        owners = {DEFAULT, *entries, *glossaries, *jobs, *(key.owner for key in keys)}
        owners |= self._owners_of_files()
        return [
            Workspace(
                owner,
                tuple(key.name for key in keys if key.owner == owner),
                entries[owner],
                glossaries[owner],
                jobs[owner],
                len({path.stem for path in self.call_files(owner)}),
                len(self.recording_files(owner)),
                shared if owner == DEFAULT else 0,
            )
            for owner in sorted(owners, key=lambda owner: (owner != DEFAULT, name_of(owner)))
        ]

    def workspace(self, name: str) -> Workspace:
        """Return the workspace with a name, or raise `InputError`."""
        known = {each.owner: each for each in self.workspaces()}
        owner = find_owner(name, known)
        if owner is None:
            message = f"There is no workspace {name!r:.70}. `quickturn workspaces` lists them."
            raise InputError(message, code="not_found")
        return known[owner]

    def existing_or_new(self, name: str) -> str:
        """Return the owner that a name stands for, whether or not it holds anything yet."""
        owner = find_owner(name, (each.owner for each in self.workspaces()))
        return check_new_name(name, "workspace") if owner is None else owner

    def calls_folder(self, owner: str) -> Path:
        return self.settings.home / CALLS_FOLDER / folder_name(owner)

    def call_files(self, owner: str) -> list[Path]:
        """List the records and recordings of a workspace's calls, and what waits to be posted."""
        return files_under(self.calls_folder(owner))

    def recording_files(self, owner: str) -> list[Path]:
        """List a workspace's files of remote replies."""
        from quickturn.routing.recording import recordings_folder

        return sorted(recordings_folder(self.settings, owner).glob("*.jsonl"))

    def _owners_of_files(self) -> set[str]:
        home = self.settings.home
        folders = [*home.glob(f"{CALLS_FOLDER}/*"), *home.glob(f"{RECORDINGS_FOLDER}/*")]
        held = [folder for folder in folders if folder.is_dir() and files_under(folder)]
        return {owner_of_folder(folder.name) for folder in held}


def files_under(folder: Path) -> list[Path]:
    """List the files in a folder and below it, but for locks and those being written."""
    found = (path for path in folder.rglob("*") if path.suffix not in (".part", ".lock"))
    return sorted(path for path in found if path.is_file())
