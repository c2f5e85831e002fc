"""The database table of jobs, which several processes may share."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, func, select, true

from quickturn.documents.messages import ACTIVE_STATUSES, FileProgress, FileRequest, Job, JobFailure
from quickturn.runtime.errors import LimitError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store.database import Database
from quickturn.runtime.store.schema import jobs

_REQUEST = TypeAdapter(FileRequest)
_IS_ACTIVE = jobs.c.status.in_(ACTIVE_STATUSES)
_HAS_FILES = jobs.c.status.in_([*ACTIVE_STATUSES, "done"])


def now() -> datetime:
    """Return the time as the database stores it: in UTC, without a zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def _is_kept() -> ColumnElement[bool]:
    """The condition that a job has not expired. An active one never does."""
    return _IS_ACTIVE | (jobs.c.expires > now())


class JobTable:
    """Reads and writes the rows of jobs. Every method blocks."""

    def __init__(self, database: Database, settings: Settings, *, expires: bool = True) -> None:
        """Without `expires`, a job is there until its row is deleted, as when no server runs."""
        self._database = database
        self._settings = settings
        self._is_shown = _is_kept if expires else true

    def check_quota(self, owner: str, size: int) -> None:
        """Raise if one more job of `size` bytes would pass the owner's limits."""
        with self._database.reading() as connection:
            self._check_quota(connection, owner, size)

    def add(self, id: str, key: str, api_key: str, request: FileRequest, size: int) -> None:
        """Queue a job, unless it would pass its owner's limits."""
        owner = request.options.owner
        row = {
            "id": id,
            "key": key,
            "api_key": api_key,
            "owner": owner,
            "translator": self._settings.translator or "",
            "request": _REQUEST.dump_python(request, mode="json", exclude={"existing"}),
            "size": size,
            "status": "queued",
            "source": request.options.source,
            "strikes": 0,
            "created": now(),
            "expires": self._new_expiry(),
            **progress_columns(FileProgress()),
        }
        with self._database.writing(f"jobs of {owner}") as connection:
            self._check_quota(connection, owner, size)
            connection.execute(jobs.insert().values(row))

    def get(self, id: str) -> Job | None:
        """Return a job without its preview, or None if there is none or it has expired."""
        rows = self._database.fetch(select(jobs).where(jobs.c.id == id, self._is_shown()))
        return self._to_job(rows[0]) if rows else None

    def latest(self, owner: str, limit: int, offset: int) -> list[Job]:
        """Return a page of an owner's jobs, the newest first."""
        owned = select(jobs).where(jobs.c.owner == owner, self._is_shown())
        page = owned.order_by(jobs.c.created.desc(), jobs.c.id).limit(limit).offset(offset)
        return [self._to_job(row) for row in self._database.fetch(page)]

    def active(self) -> Sequence[Any]:
        """Return each active job's id, owner, translator and strikes, the oldest first.

        `is_abandoned` says that no process has worked on it for as long as a result is kept.
        """
        is_abandoned = (jobs.c.expires <= now()).label("is_abandoned")
        columns = select(jobs.c.id, jobs.c.owner, jobs.c.translator, jobs.c.strikes, is_abandoned)
        return self._database.fetch(columns.where(_IS_ACTIVE).order_by(jobs.c.created))

    def strikes(self, id: str) -> int:
        """Return a job's count towards being given up for crashing: see `JobAttempt`."""
        rows = self._database.fetch(select(jobs.c.strikes).where(jobs.c.id == id))
        return int(rows[0].strikes) if rows else 0

    def update(self, id: str, **columns: object) -> bool:
        """Change an active job and renew its expiry. Return False if it has already ended."""
        change = jobs.update().where(jobs.c.id == id, _IS_ACTIVE)
        with self._database.writing(id) as connection:
            result = connection.execute(change.values(expires=self._new_expiry(), **columns))
            return bool(result.rowcount)

    def fail(self, id: str, failure: JobFailure) -> None:
        """End an active job with an error."""
        self.update(id, status="failed", error=asdict(failure), seconds_remaining=None)

    def requeue(self, id: str, cause: JobFailure, strikes: int) -> None:
        """Put an active job back in the queue, with what stopped it."""
        error = asdict(cause)
        self.update(id, status="queued", error=error, seconds_remaining=None, strikes=strikes)

    def delete(self, id: str) -> None:
        """Delete a job's row, but not its files."""
        with self._database.writing(id) as connection:
            connection.execute(jobs.delete().where(jobs.c.id == id))

    def expired_ids(self) -> list[str]:
        """List the jobs that are due to be deleted."""
        rows = self._database.fetch(select(jobs.c.id).where(~_is_kept()))
        return [row.id for row in rows]

    def renew(self, id: str) -> bool:
        """Give a job that is done a whole new life. Return False if there is no such job."""
        change = jobs.update().filter_by(id=id, status="done").values(expires=self._new_expiry())
        with self._database.writing(id) as connection:
            return bool(connection.execute(change).rowcount)

    def ids_with_files(self) -> set[str]:
        """Return the jobs that still need their files: those that are active or done."""
        return {row.id for row in self._database.fetch(select(jobs.c.id).where(_HAS_FILES))}

    def _new_expiry(self) -> datetime:
        return now() + timedelta(hours=self._settings.job_expiry_hours)

    def _to_job(self, row: Any) -> Job:
        is_active = row.status in ACTIVE_STATUSES
        failure = JobFailure(**row.error) if row.error else None
        return Job(
            id=row.id,
            key=row.key,
            api_key=row.api_key,
            status=row.status,
            request=_REQUEST.validate_python(row.request),
            source=row.source,
            progress=FileProgress(row.stage, row.fraction, row.characters, row.seconds_remaining),
            error=failure if row.status == "failed" else None,
            created=row.created.replace(tzinfo=UTC),
            expires=(self._new_expiry() if is_active else row.expires).replace(tzinfo=UTC),
            waiting=failure if is_active else None,
        )

    def _check_quota(self, connection: Connection, owner: str, size: int) -> None:
        totals = select(func.count().filter(_IS_ACTIVE), func.coalesce(func.sum(jobs.c.size), 0))
        owned = totals.where(jobs.c.owner == owner, _HAS_FILES, _is_kept())
        active, stored_bytes = connection.execute(owned).one()
        if active >= self._settings.job_queue:
            message = f"{active} jobs are waiting or running, which is the limit. Retry later."
            raise LimitError(message, code="too_many_requests")
        limit_mb = self._settings.job_storage_mb
        if stored_bytes + size > limit_mb * 10**6:
            message = f"The stored jobs would pass the limit of {limit_mb:g} MB. Delete some."
            raise LimitError(message, code="too_many_requests")


def progress_columns(progress: FileProgress) -> dict[str, object]:
    """Return the columns that store progress. The preview holds text, so it is kept in a file."""
    return {
        "stage": progress.stage,
        "fraction": progress.fraction,
        "characters": progress.characters,
        "seconds_remaining": progress.seconds_remaining,
    }
