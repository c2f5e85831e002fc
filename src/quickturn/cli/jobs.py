"""`quickturn jobs`: list, fetch and delete a workspace's stored jobs, without running any."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quickturn.cli import flags
from quickturn.cli.output import plain
from quickturn.cli.workspaces import open_stored
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.runtime.workspaces import DEFAULT_NAME

if TYPE_CHECKING:
    from quickturn.documents.messages import Job
    from quickturn.storage.stored import Stored

app = typer.Typer(help="List, fetch and delete stored jobs.", no_args_is_help=True)
app.callback()(flags.read_settings)

_Id = Annotated[str, typer.Argument(metavar="ID")]


@app.command("list")
def list_jobs(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, max=1 << 30, help="From the newest.")] = 100,
    workspace: flags.Workspace = None,
) -> None:
    """Print a job a line: its id, time, status, progress, target and name, between tabs."""
    stored = open_stored(context)
    for job in stored.jobs.latest(stored.workspace(workspace or DEFAULT_NAME).owner, limit, 0):
        created = f"{job.created.astimezone():%Y-%m-%d %H:%M}"
        state = [job.status, f"{job.progress.fraction:.0%}", job.request.options.target]
        typer.echo("\t".join([job.id, created, *state, plain(job.request.name)]))


@app.command()
def result(context: typer.Context, id: _Id, file: Path, workspace: flags.Workspace = None) -> None:
    """Write a finished job's translation to a file."""
    stored = open_stored(context)
    job = _find(stored, id, workspace)
    path = stored.job_folders[job.id].result() if job.status == "done" else None
    if path is None:
        raise InputError(f"The job is {job.status}, and has no result.")
    with path.open("rb") as translated, replacing(file) as copy:
        shutil.copyfileobj(translated, copy)


@app.command()
def delete(context: typer.Context, id: _Id, workspace: flags.Workspace = None) -> None:
    """Delete a job with its files, whether or not it has ended."""
    stored = open_stored(context)
    job = _find(stored, id, workspace)
    stored.jobs.delete(job.id)
    stored.job_folders[job.id].remove()


def _find(stored: "Stored", id: str, name: str | None) -> "Job":
    workspace = stored.workspace(name or DEFAULT_NAME)
    job = stored.jobs.get(id)
    if job is None or job.owner != workspace.owner:
        raise InputError(f"The workspace {workspace.name} has no such job. It may have expired.")
    return job
