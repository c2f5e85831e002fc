"""`quickturn probe`: an endpoint's speed from the client's side."""

import asyncio
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Option

from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.text.encoding import decode_text

if TYPE_CHECKING:
    from quickturn.lab.probe.results import ProbeObjective, ProbeRun
    from quickturn.lab.probe.running import ProbeLoad

_T = TypeVar("_T")
_USUAL_REQUESTS = 20
_REQUESTS_PER_USER = 3
_Many = list[str] | None


def probe(
    urls: Annotated[
        list[str],
        typer.Argument(
            metavar="URL...",
            help="Ending in /v1 (chat), /v1/realtime, /v1/audio/transcriptions, "
            "/v1/audio/speech, /translate or /v2/translate.",
        ),
    ],
    model: Annotated[_Many, Option(metavar="NAME", help="Once, or for each URL.")] = None,
    key_env: Annotated[
        _Many,
        Option(metavar="VARIABLE", help="Holds the key, in place of QUICKTURN_PROBE_API_KEY."),
    ] = None,
    kind: Annotated[str | None, Option(metavar="API", help="If the URL does not tell.")] = None,
    requests: Annotated[
        int | None, Option("--requests", "-n", metavar="N", help="In each run; 20 by default.")
    ] = None,
    concurrency: Annotated[
        _Many, Option(metavar="N,N...", help="Users who each wait for their reply.")
    ] = None,
    rate: Annotated[
        _Many, Option(metavar="N,N...", help="Requests a second, whatever the replies do.")
    ] = None,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", help="Start no request after this; 600 by default.")
    ] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="For one request.")] = 30,
    network: Annotated[
        _Many,
        Option(metavar="NAME,...", help="none, 4g, congested-4g, cross-ocean, handover, offline."),
    ] = None,
    fresh_connections: Annotated[
        bool, Option("--fresh-connections", help="Connect anew for every request.")
    ] = False,
    text: Annotated[
        _Many, Option("--text", "--prompt", help="What to ask, translate or say.")
    ] = None,
    texts: Annotated[Path | None, Option(metavar="FILE", help="One text on each line.")] = None,
    clip: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Audio: a file, a folder or a TSV list.")
    ] = None,
    instructions: Annotated[str | None, Option(help="A system prompt.")] = None,
    max_tokens: Annotated[int | None, Option(min=1, help="For chat, 64 by default.")] = None,
    source: Annotated[str | None, Option("--from", help="The text's or clip's language.")] = None,
    target: Annotated[str, Option("--to", help="The language to translate into.")] = "de",
    extra: Annotated[str, Option(metavar="JSON", help="More fields for each request.")] = "{}",
    stall_ms: Annotated[float, Option(min=0, help="A longer gap in chat is a stall.")] = 250,
    fail_over: Annotated[
        _Many,
        Option(metavar="OBJECTIVE", help="Exit with 1 unless 'p95 first token under 500 ms'."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the JSON, for `quickturn report`.")
    ] = None,
) -> None:
    """Measure chat, audio, Realtime, LibreTranslate or DeepL endpoints as a client sees them."""
    from rich.console import Console
    from rich.text import Text

    from quickturn.lab.clips import find_clips
    from quickturn.lab.probe import running
    from quickturn.lab.probe.client import find_targets
    from quickturn.lab.probe.endpoints import Workload
    from quickturn.lab.probe.results import ProbeObjective

    if not 0 < timeout < math.inf:
        raise InputError("--timeout must be a number of seconds above 0.")
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise InputError(f"Cannot write {output}: it must be a file in a folder that exists.")
    targets = find_targets(urls, kind=kind, models=model or (), key_variables=key_env or ())
    kinds = {each.kind for each in targets}
    objectives = [ProbeObjective.for_kinds(each, kinds) for each in _listed(fail_over, str)]
    loads = _loads(requests, _listed(concurrency, int), _listed(rate, float), duration)
    workload = Workload(
        texts=_read_texts(text or [], texts),
        clips=find_clips(clip or []),
        instructions=instructions,
        max_tokens=max_tokens,
        source=source,
        target=target,
        extra=_extra_fields(extra),
        stall_ms=stall_ms,
        timeout_s=timeout,
        reuse_connections=not fresh_connections,
    )
    runs: list[ProbeRun] = []
    status = Console(stderr=True).status("Probing", refresh_per_second=2)

    def watch(run: "ProbeRun") -> None:
        if not runs or runs[-1] is not run:
            runs.append(run)
            status.start()  # not sooner: a voice may have had a download to show
        status.update(Text(f"{run.title}: {len(run.samples)}"))

    networks = _listed(network, str) or ["none"]
    try:
        asyncio.run(running.probe(targets, workload, loads, networks, watch))
    finally:  # Ctrl-C still gives what was measured
        status.stop()
        if runs:
            _print(runs, as_json, output)
    raise typer.Exit(1 if _report_faults(runs, objectives) else 0)


def _print(runs: Sequence["ProbeRun"], as_json: bool, output: Path | None) -> None:
    from rich.console import Console

    from quickturn.lab.probe.results import show, to_json

    if as_json:
        typer.echo(to_json(runs))
    else:
        Console().print(*show(runs), sep="\n")
    if output:
        with replacing(output) as file:
            file.write(to_json(runs).encode())


def _report_faults(runs: Sequence["ProbeRun"], objectives: list["ProbeObjective"]) -> bool:
    """Print each missed objective and each run that failed whole. Returns whether to fail."""
    from quickturn.lab.probe.results import misses

    failed = False
    for run in runs:
        faults = misses(objectives, run)
        if run.failures.total() == len(run.samples):
            faults = [f"Every request failed: {', '.join(run.failures)}."]
        for fault in faults:
            typer.echo(f"{run.title}: {fault}", err=True)
            failed = True
    return failed or not runs


def _listed(given: _Many, convert: Callable[[str], _T]) -> list[_T]:
    """Read a flag that can be repeated, and can also hold a list with commas."""
    try:
        return [convert(part.strip()) for each in given or () for part in each.split(",")]
    except ValueError:
        raise InputError(f"'{','.join(given or ())}' is not a list such as 1,2,4.") from None


def _loads(
    requests: int | None, users: list[int], rates: list[float], duration_s: float | None
) -> list["ProbeLoad"]:
    from quickturn.lab.probe.running import MAX_REQUESTS, ProbeLoad

    if users and rates:
        raise InputError("Use --concurrency or --rate, not both.")
    if requests is None and duration_s is not None:
        requests = MAX_REQUESTS  # so the duration ends the run
    elif requests is None:
        usual = max(_USUAL_REQUESTS, _REQUESTS_PER_USER * max(users, default=1))
        requests = min(usual, MAX_REQUESTS)
    if duration_s is None:
        duration_s = ProbeLoad.duration_s
    if rates:
        return [ProbeLoad(requests, rate_per_s=rate, duration_s=duration_s) for rate in rates]
    return [ProbeLoad(requests, count, duration_s=duration_s) for count in users or [1]]


def _read_texts(given: list[str], path: Path | None) -> list[str]:
    from quickturn.lab.clips import read_file

    lines = decode_text(read_file(path), str(path)).splitlines() if path else []
    texts = [text for text in (*given, *lines) if text.strip()]
    if (given or path) and not texts:
        raise InputError(f"There is no text in {path or '--text'}.")
    try:
        "".join(texts).encode()
    except UnicodeError:
        raise InputError("The text is not UTF-8.") from None
    return texts


def _extra_fields(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        fields = json.loads(text)
        if isinstance(fields, dict):
            # Raises if a request could not carry it, as with NaN or a lone surrogate.
            json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()
            return fields
    raise InputError('--extra must be a JSON object, such as {"temperature": 0}.')
