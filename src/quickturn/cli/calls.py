"""`quickturn calls`: list, read and erase the calls that are kept, and place new ones."""

import json
import shutil
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from quickturn.cli import flags
from quickturn.cli.output import plain, row
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.files import replacing
from quickturn.runtime.http import new_client
from quickturn.runtime.settings import Settings
from quickturn.server.hosting.listener import url_of

if TYPE_CHECKING:
    from quickturn.conversation.records.store import CallRecord, CallStore

app = typer.Typer(help="List and read ended calls, or place one.", no_args_is_help=True)
app.callback()(flags.read_settings)

_Id = Annotated[str, Argument(metavar="ID")]
_Json = Annotated[bool, Option("--json", help="Print JSON, as the API gives it.")]
_SERVER_TIMEOUT_S = 30.0


@app.command("list")
def list_calls(
    context: typer.Context,
    limit: Annotated[int, Option(min=1, help="How many, from the newest.")] = 20,
    workspace: Annotated[str | None, Option(metavar="NAME", help="Else all of them.")] = None,
    as_json: _Json = False,
) -> None:
    """Print the calls of every workspace or of one, the newest first."""
    owner = flags.owner_of(context.obj, workspace) if workspace else None
    calls = _store(context).recent(owner, limit=limit)
    if as_json:
        typer.echo(json.dumps({"object": "list", "data": calls}, indent=2, ensure_ascii=False))
    elif calls:
        typer.echo("\n".join(map(_summary, calls)))
    elif context.obj.call_days:
        typer.echo("There are no calls.")
    else:
        typer.echo("There are no calls. They are kept only with the call_days setting.")


@app.command()
def show(
    context: typer.Context,
    call_id: _Id,
    recording: Annotated[
        Path | None, Option(metavar="FILE.wav", help="Also copy its recording here.")
    ] = None,
    as_json: _Json = False,
) -> None:
    """Print a call's transcript, with its tool calls."""
    store = _store(context)
    call = store.record(call_id)
    if recording:
        if recording.suffix.lower() != ".wav":
            raise InputError("A recording is a WAV file, so its name must end in .wav.")
        with store.recording(call_id).open("rb") as kept, replacing(recording) as copy:
            shutil.copyfileobj(kept, copy)
    if as_json:
        typer.echo(json.dumps(call, indent=2, ensure_ascii=False))
        return
    typer.echo(_summary(call))
    for name, value in call["variables"].items():
        row(plain(f"{name} "), plain(str(value)))
    typer.echo()
    entries: list[Any] = call.get("transcript", [])
    for entry in entries:
        typer.echo(f"{_clock(entry['start_s']):>6}  {entry['role']:<11}{plain(_wording(entry))}")


@app.command()
def delete(context: typer.Context, call_id: _Id) -> None:
    """Erase a call and its recording."""
    _store(context).delete(call_id)


@app.command()
def dial(
    context: typer.Context,
    to: Annotated[str, Argument(metavar="NUMBER", help="Such as +15005550006.")],
    line: Annotated[str | None, Option("--from", metavar="NUMBER", help="One of yours.")] = None,
    assistant: Annotated[str | None, Option(metavar="NAME")] = None,
    var: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A variable.")] = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="Theirs.")] = None,
    voicemail: Annotated[str | None, Option(metavar="TEXT", help="A message to leave.")] = None,
    detect_voicemail: bool = True,
    server: Annotated[str | None, Option(metavar="URL", help="Else the settings' own.")] = None,
) -> None:
    """Have the running server ring someone through Twilio, and print the call's id."""
    import httpx

    settings: Settings = context.obj
    order = {
        "to": to,
        "from": line,
        "assistant": assistant,
        "variables": dict(map(_variable, var or ())),
        "timezone": timezone,
        "voicemail": voicemail,
        "detect_voicemail": detect_voicemail,
    }
    url = (server or _own_server(settings)).rstrip("/")
    key = settings.api_keys[0].get_secret_value() if settings.api_keys else "none"
    try:
        with new_client(url, timeout=_SERVER_TIMEOUT_S) as http:
            headers = {"authorization": f"Bearer {key}"}
            answer = http.post(f"{url}/v1/calls", json=order, headers=headers).json()
        call_id = answer.get("id")
        refusal = None if call_id else answer["error"]["message"]
    except httpx.ReadTimeout:
        raise QuickturnError(f"{url} did not answer. It may still place the call.") from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, AttributeError, TypeError):
        message = f"No server answers at {url}. Start `quickturn serve`, or give --server."
        raise QuickturnError(message) from None
    if refusal:
        raise QuickturnError(refusal)
    typer.echo(call_id)


def _own_server(settings: Settings) -> str:
    if settings.tls_certificate and settings.public_url:  # the certificate is for that name
        return settings.public_url
    return url_of(settings.host, settings.port, "https" if settings.tls_certificate else "http")


def _variable(given: str) -> tuple[str, str]:
    name, has_value, value = given.partition("=")
    if not (name and has_value):
        raise typer.BadParameter(f"--var takes NAME=VALUE, not {given!r}.")
    return name, value


def _store(context: typer.Context) -> "CallStore":
    from quickturn.conversation.records.store import CallStore

    store = CallStore(context.obj)
    store.sweep()
    return store


def _summary(call: "CallRecord") -> str:
    started = datetime.fromtimestamp(call["started_at"])
    party = "to" if call["direction"] == "outbound" else "from"
    who = f"{party} {call['caller']}" if call["caller"] else call["transport"]
    return (
        f"{started:%Y-%m-%d %H:%M}  {_clock(call['duration_s']):>6}  {call['outcome']:<18} "
        f"{plain(who):<20} {call['assistant'] or '-':<12} {call['id']}"
    )


def _wording(entry: dict[str, Any]) -> str:
    text: str = entry["text"]
    if entry["tool"]:
        text = f"{entry['tool']}({entry['arguments']}) -> {text}"
    marks = [f"({mark})" for mark in ("interrupted", "failed") if entry[mark]]
    return " ".join([text, *marks])


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}:{seconds:02}"
