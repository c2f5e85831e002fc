"""The table of jobs, which several processes may share. Every method blocks."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, func, select

from quickturn.documents.messages import ACTIVE, FileProgress, FileRequest, Job, JobFailure
from quickturn.runtime.errors import LimitError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store.database import Database
from quickturn.runtime.store.schema import jobs

_ORDER = TypeAdapter(FileRequest)
_IS_ACTIVE = jobs.c.status.in_(ACTIVE)


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


class JobTable:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings

    def check_room(self, owner: str, size: int) -> None:
        with self._database.reading() as connection:
            self._check_room(connection, owner, size)

    def add(self, id: str, key: str, order: FileRequest, size: int) -> None:
        row = {
            "id": id,
            "key": key,
            "owner": order.options.owner,
            "translator": self._settings.translator or "",
            "request": _ORDER.dump_python(order, mode="json"),
            "size": size,
            "status": "queued",
            "source": order.options.source,
            "strikes": 0,
            "created": now(),
            "expires": self._expiry(),
        }
        with self._database.writing(f"jobs of {order.options.owner}") as connection:
            self._check_room(connection, order.options.owner, size)
            connection.execute(jobs.insert().values(row | columns_of(FileProgress())))

    def get(self, id: str) -> Job | None:
        found = self._database.fetch(select(jobs).where(jobs.c.id == id, jobs.c.expires > now()))
        return _job(found[0]) if found else None

    def page(self, owner: str, limit: int, offset: int) -> list[Job]:
        mine = select(jobs).where(jobs.c.owner == owner, jobs.c.expires > now())
        newest = mine.order_by(jobs.c.created.desc(), jobs.c.id).limit(limit).offset(offset)
        return list(map(_job, self._database.fetch(newest)))

    def active(self) -> Sequence[Any]:
        """The oldest first."""
        wanted = select(jobs.c.id, jobs.c.owner, jobs.c.translator, jobs.c.strikes)
        return self._database.fetch(wanted.where(_IS_ACTIVE).order_by(jobs.c.created))

    def strikes(self, id: str) -> int:
        return sum(
            n for (n,) in self._database.fetch(select(jobs.c.strikes).where(jobs.c.id == id))
        )

    def update(self, id: str, **columns: object) -> bool:
        """Renews the expiry too. False if the job has ended, as nothing changes it then."""
        change = jobs.update().where(jobs.c.id == id, _IS_ACTIVE, jobs.c.expires > now())
        with self._database.writing(id) as connection:
            return bool(
                connection.execute(change.values(expires=self._expiry(), **columns)).rowcount
            )

    def fail(self, id: str, failure: JobFailure) -> None:
        self.update(id, status="failed", error=asdict(failure), seconds_remaining=None)

    def delete(self, id: str) -> None:
        with self._database.writing(id) as connection:
            connection.execute(jobs.delete().where(jobs.c.id == id))

    def expired(self) -> list[str]:
        return [
            id for (id,) in self._database.fetch(select(jobs.c.id).where(jobs.c.expires <= now()))
        ]

    def with_files(self) -> set[str]:
        holding = select(jobs.c.id).where(jobs.c.status.in_([*ACTIVE, "done"]))
        return {id for (id,) in self._database.fetch(holding)}

    def _expiry(self) -> datetime:
        return now() + timedelta(hours=self._settings.job_expiry_hours)

    def _check_room(self, connection: Connection, owner: str, size: int) -> None:
        totals = select(func.count().filter(_IS_ACTIVE), func.coalesce(func.sum(jobs.c.size), 0))
        held = jobs.c.owner == owner, jobs.c.status.in_([*ACTIVE, "done"]), jobs.c.expires > now()
        active, stored = connection.execute(totals.where(*held)).one()
        if active >= self._settings.job_queue:
            message = f"{active} jobs are waiting or running, which is the limit. Retry later."
            raise LimitError(message, code="too_many_requests")
        if stored + size > (most_mb := self._settings.job_storage_mb) * 10**6:
            message = f"The stored jobs would pass the limit of {most_mb:g} MB. Delete some."
            raise LimitError(message, code="too_many_requests")


def columns_of(progress: FileProgress) -> dict[str, object]:
    names = "stage", "fraction", "characters", "seconds_remaining"
    return {name: getattr(progress, name) for name in names}


def _job(row: Any) -> Job:
    return Job(
        row.id,
        row.key,
        row.status,
        _ORDER.validate_python(row.request),
        row.source,
        FileProgress(row.stage, row.fraction, row.characters, row.seconds_remaining),
        JobFailure(**row.error) if row.error else None,
        row.created.replace(tzinfo=UTC),
        row.expires.replace(tzinfo=UTC),
    )
