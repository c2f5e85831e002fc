"""`quickturn turns`: measure the end-of-turn model on recorded turns, or fit one to them."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from quickturn.cli import flags
from quickturn.runtime.settings import Settings

app = typer.Typer(no_args_is_help=True, help="Measure and train the end-of-turn model.")

Manifest = Annotated[
    Path, Argument(help="A table with a `file` column, or a folder. Each file is one whole turn.")
]
Keep = Annotated[
    Path | None,
    Option(metavar="FOLDER", help="Keep what was heard here, so that the next run is quick."),
]


@app.command()
def evaluate(
    manifest: Manifest,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="One from `turns train`, in place of the default.")
    ] = None,
    as_calls: Annotated[
        bool, Option("--as-calls", help="Play each speaker's turns as one call.")
    ] = False,
    plot: Annotated[Path, Option(metavar="FILE", help="Where to draw the curves.")] = Path(
        "turns.svg"
    ),
    as_json: Annotated[bool, Option("--json", help="Print every point of each curve.")] = False,
    keep: Keep = None,
    asr: flags.Asr = None,
    config: flags.Config = None,
) -> None:
    """Replay recorded turns, and show cut-offs against wait beside a timer and Smart Turn."""
    from quickturn.lab.turns import runs

    settings = Settings.load(config, asr=asr, turn_model=model)
    evaluation = runs.evaluate(manifest, settings, keep, as_calls=as_calls)
    if as_json:
        typer.echo(json.dumps(asdict(evaluation)))
    else:
        runs.show_evaluation(evaluation)
    runs.draw(evaluation, plot)
    typer.echo(f"The curves are in {plot}.", err=True)


@app.command()
def train(
    manifest: Manifest,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE")] = Path("turn-model.npz"),
    cut_offs: Annotated[
        float, Option(min=0.5, max=50, help="The percentage of turns to cut off at patience 1.")
    ] = 5,
    augment: Annotated[
        float, Option(min=0, max=1, help="The share of recordings to hear again, altered.")
    ] = 0.5,
    dialogue: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A table with turns in a `text` column. Repeatable."),
    ] = None,
    synthesise: Annotated[int, Option(min=1, help="How many of those turns to speak.")] = 1500,
    voice: Annotated[
        list[str] | None, Option(metavar="ID", help="A voice to speak them. Repeatable.")
    ] = None,
    keep: Keep = None,
    asr: flags.Asr = None,
    config: flags.Config = None,
) -> None:
    """Fit an end-of-turn model to your own callers' turns."""
    from quickturn.lab.turns import runs

    recipe = runs.TurnRecipe(cut_offs / 100, augment, dialogue or [], synthesise, voice or [])
    training = runs.train(manifest, Settings.load(config, asr=asr), keep, recipe, output)
    runs.show_training(training)
    typer.echo(f"To use it, set turn_model = {json.dumps(str(output), ensure_ascii=False)}.")
