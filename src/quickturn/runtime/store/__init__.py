"""The database. Its modules import SQLAlchemy, so import them late."""

from pathlib import Path

from quickturn.runtime.settings import Settings

FILE_NAME = "quickturn.db"
JOBS_FOLDER = "jobs"


def database_file(settings: Settings) -> Path:
    """Where SQLite keeps it, unless `database_url` names PostgreSQL."""
    return settings.home / FILE_NAME
