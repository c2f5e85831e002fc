"""Every command. Each one imports the engine itself, which keeps `--help` fast."""

from importlib.metadata import version
from typing import Annotated

import typer

from quickturn.cli import (
    calls,
    caption,
    distill,
    doctor,
    experiments,
    health,
    jobs,
    memory,
    models,
    probe,
    report,
    scenarios,
    serve,
    speech,
    talk,
    translate,
    turns,
    workspaces,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    serve.serve,
    serve.cluster,
    talk.talk,
    scenarios.test,
    translate.translate,
    speech.transcribe,
    caption.caption,
    speech.speak,
    probe.probe,
    report.report,
    distill.distill,
    workspaces.backup,
    workspaces.restore,
    doctor.doctor,
    health.health,
):
    app.command()(command)
app.add_typer(calls.app, name="calls")
app.add_typer(models.app, name="models")
app.add_typer(memory.memory_app, name="memory")
app.add_typer(memory.glossary_app, name="glossary")
app.add_typer(jobs.app, name="jobs")
app.add_typer(workspaces.keys_app, name="keys")
app.add_typer(workspaces.app, name="workspaces")
app.add_typer(experiments.app, name="experiments")
app.add_typer(turns.app, name="turns")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"quickturn {version('quickturn')}")
        raise typer.Exit


@app.callback()
def root(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """A local voice agent and translator that answers at the speed of conversation."""
