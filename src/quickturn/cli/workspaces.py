"""`quickturn keys`, `workspaces`, `backup` and `restore`: who may come in, and what is stored."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from quickturn.cli import flags
from quickturn.cli.output import counted, plain
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import database_file, has_database
from quickturn.runtime.workspaces import DEFAULT_NAME, name_of

if TYPE_CHECKING:
    from quickturn.storage.stored import Stored, Workspace

_Name = Annotated[str, Argument(metavar="NAME")]


def open_stored(context: typer.Context) -> "Stored":
    """Open what a group's settings have stored, until its command ends."""
    from quickturn.storage.stored import Stored

    return context.with_resource(closing(Stored(context.obj)))


keys_app = typer.Typer(help="Create and revoke API keys.", no_args_is_help=True)
keys_app.callback()(flags.read_settings)


@keys_app.command()
def create(
    context: typer.Context,
    name: _Name,
    workspace: Annotated[
        str | None, Option(metavar="NAME", help="The one that it opens. Else the key's own name.")
    ] = None,
) -> None:
    """Make a key, and print it as the last word. It cannot be shown again."""
    from quickturn.storage.keys import create_key

    stored = open_stored(context)
    owner = stored.existing_or_new(workspace or name)
    is_new = owner not in (each.owner for each in stored.workspaces())
    if not (workspace or is_new):
        raise InputError(f"There is a workspace {name}. To open it, pass --workspace {name}.")
    key = create_key(stored, name, owner)
    which = "the new workspace" if is_new else "the workspace"
    typer.echo(f"{name} opens {which} {name_of(owner)}. Its key is shown only now: {key}")


@keys_app.command("list")
def list_keys(context: typer.Context) -> None:
    """Print a key a line: its name, workspace, origin and state, between tabs."""
    for key in open_stored(context).keys().all():
        origin = f"created {key.created:%Y-%m-%d}" if key.created else "in the settings"
        state = "revoked" if key.is_revoked else "in use"
        typer.echo("\t".join([key.name, plain(name_of(key.owner)), origin, state]))


@keys_app.command()
def revoke(context: typer.Context, name: _Name) -> None:
    """End a key with its links, client secrets and sessions. Its workspace's data stays."""
    from quickturn.storage.keys import revoke_key

    key = revoke_key(open_stored(context), name)
    typer.echo(f"Revoked {key.name}. The workspace {name_of(key.owner)} keeps its data.")


@keys_app.command()
def clear(context: typer.Context, yes: flags.Yes = False) -> None:
    """Delete every created key, so that the next server starts without any."""
    from quickturn.storage.keys import clear_keys

    _confirm("Delete every created key?", yes)
    typer.echo(f"Deleted {counted(clear_keys(open_stored(context)), 'key', 'keys')}.")


app = typer.Typer(help="List, export, merge and erase workspaces.")


@app.callback(invoke_without_command=True)
def _start(context: typer.Context, config: flags.Config = None) -> None:
    flags.read_settings(context, config)
    if context.invoked_subcommand is None:
        list_workspaces(context)


@app.command("list")
def list_workspaces(context: typer.Context) -> None:
    """Print a workspace a line: its name, its keys and what it holds, between tabs."""
    for each in open_stored(context).workspaces():
        typer.echo(
            "\t".join([plain(each.name), ", ".join(each.keys) or "no keys", _holdings(each)])
        )


@app.command()
def export(
    context: typer.Context, name: _Name, folder: Annotated[Path, Argument(help="A new folder.")]
) -> None:
    """Write all that a workspace holds into a folder."""
    from quickturn.storage.export import export

    stored = open_stored(context)
    workspace = stored.workspace(name)
    export(stored, workspace.owner, folder)
    typer.echo(f"Exported {workspace.name}: {_holdings(workspace)}.")


@app.command()
def merge(
    context: typer.Context,
    source: str,
    target: str,
    prefer: Annotated[
        str | None, Option(metavar="NAME", help="Whose entry stays where the two differ.")
    ] = None,
) -> None:
    """Move a workspace's data and keys into another, which may be new."""
    from quickturn.storage.workspaces import merge

    stored = open_stored(context)
    owner = stored.existing_or_new(target)
    moved = stored.workspace(source)
    merge(stored, moved.owner, owner, None if prefer is None else stored.existing_or_new(prefer))
    typer.echo(f"Moved {moved.name} into {name_of(owner)}.")
    if stored.settings.twilio_workspace == moved.name:
        typer.echo(f"Set twilio_workspace to {name_of(owner)}, and restart the server.", err=True)


@app.command()
def rename(context: typer.Context, name: _Name, new_name: str) -> None:
    """Give a workspace another name. Its keys go on opening it."""
    stored = open_stored(context)
    if stored.existing_or_new(new_name) in (each.owner for each in stored.workspaces()):
        raise InputError(f"There is a workspace {new_name}. `workspaces merge` joins the two.")
    merge(context, name, new_name)


@app.command()
def erase(context: typer.Context, name: _Name, yes: flags.Yes = False) -> None:
    """Delete all that a workspace holds, and revoke the keys that were created for it."""
    from quickturn.storage.workspaces import erase

    stored = open_stored(context)
    workspace = stored.workspace(name)
    _confirm(f"Erase {workspace.name} ({_holdings(workspace)})?", yes)
    erase(stored, workspace.owner)
    typer.echo(f"Erased {workspace.name}: {_holdings(workspace)}.")


@app.command()
def share(
    context: typer.Context,
    off: Annotated[bool, Option("--off", help="Let no other workspace read any.")] = False,
) -> None:
    """Let every workspace read all the entries and glossaries that `default` has now."""
    from quickturn.storage.workspaces import set_shared

    stored = open_stored(context)
    set_shared(stored, is_shared=not off)
    typer.echo(f"{DEFAULT_NAME}: {_holdings(stored.workspace(DEFAULT_NAME))}.")


def _holdings(workspace: "Workspace") -> str:
    parts = [
        counted(workspace.entries, "entry", "entries"),
        counted(workspace.glossaries, "glossary", "glossaries"),
    ]
    if workspace.shared:
        parts.append(f"{workspace.shared:,} of those shared")
    parts += [counted(workspace.jobs, "job", "jobs"), counted(workspace.calls, "call", "calls")]
    if workspace.recordings:
        parts.append(counted(workspace.recordings, "file of replies", "files of replies"))
    return ", ".join(parts)


def _confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise InputError(f"{question} It cannot be undone, so pass --yes.")
    typer.confirm(question, abort=True)


def backup(file: Path, config: flags.Config = None) -> None:
    """Copy all that is stored into one file. A server may be running."""
    from quickturn.storage.backup import back_up
    from quickturn.storage.stored import Stored

    settings = Settings.load(config)
    if not (has_database(settings) or settings.home.is_dir()):
        raise InputError(f"Nothing is stored in {settings.home}. Check the home setting.")
    if file.resolve() == database_file(settings).resolve():
        raise InputError(f"{file} is the database itself. Name another file.")
    with closing(Stored(settings)) as stored:
        back_up(stored, file)
    typer.echo(f"Backed up to {file} ({file.stat().st_size / 1e6:,.1f} MB).")


def restore(
    file: Path,
    replace: Annotated[bool, Option("--replace", help="Lose what is stored now.")] = False,
    config: flags.Config = None,
) -> None:
    """Bring a backup back, into the home and the database that the settings name."""
    from quickturn.storage.backup import restore

    settings = Settings.load(config)
    restored = restore(settings, file, overwrite=replace)
    for name in restored.kept:
        typer.echo(f"Kept the home's own {name}, which differs from the backup's.", err=True)
    if settings.database_url and database_file(settings).exists():
        unused = f"{database_file(settings)} and the jobs folder beside it"
        typer.echo(f"{unused} are not used with PostgreSQL, and can be deleted.", err=True)
    typer.echo(f"Restored the backup of {restored.taken:%Y-%m-%d %H:%M} UTC.")
