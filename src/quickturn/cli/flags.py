"""Options that several commands take. Each is None unless given, so that settings show through."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Option

from quickturn.runtime.settings import Settings
from quickturn.runtime.workspaces import DEFAULT

Config = Annotated[Path | None, Option(help="A settings file in place of ./quickturn.toml.")]
Asr = Annotated[str | None, Option(metavar="ID|URL", help="The recogniser, or a speech server.")]
Llm = Annotated[
    str | None, Option(metavar="ID|FILE|URL", help="The chat model, or an OpenAI-compatible URL.")
]
LlmModel = Annotated[str | None, Option(metavar="NAME", help="The model to ask for at that URL.")]
Voice = Annotated[str | None, Option(metavar="ID|URL", help="The voice, or a speech server.")]
Translator = Annotated[
    str | None, Option(metavar="ID", help="The translation model, a folder, or a chat model.")
]
Remote = Annotated[
    list[str] | None,
    Option(metavar="URL", help="A remote beside the local models. It can be given again."),
]
Only = Annotated[
    str | None, Option(metavar="talk|translate|interpret", help="Warm this ability alone.")
]
Assistant = Annotated[
    Path | None, Option(metavar="FILE", help="A Python file with a prompt, a voice and tools.")
]
Instructions = Annotated[str | None, Option(help="The default system prompt.")]
Temperature = Annotated[float | None, Option(help="From 0 to 2.")]
Languages = Annotated[str | None, Option(help="Those to expect, such as zh,en.")]
Track = Annotated[
    str | None, Option(metavar="N|xx", help="The audio track: its number from 1, or its language.")
]
Channels = Annotated[
    Literal["auto", "mix", "apart"], Option(help="Whether each channel has a speaker of its own.")
]
Workspace = Annotated[str | None, Option(metavar="NAME", help="In place of `default`.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]


def owner_of(settings: Settings, workspace: str | None, *, may_be_new: bool = False) -> str:
    """Return the owner that `--workspace` names. An unknown one raises, unless it `may_be_new`."""
    if workspace is None:
        return DEFAULT
    from quickturn.storage.stored import Stored

    with closing(Stored(settings)) as stored:
        return (
            stored.existing_or_new(workspace) if may_be_new else stored.workspace(workspace).owner
        )


def read_settings(context: Context, config: Config = None) -> None:
    """Load the settings for a group of commands, which find them in `context.obj`."""
    context.obj = Settings.load(config)
