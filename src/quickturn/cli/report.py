"""`quickturn report`: where the time went, and what to change."""

import json
import math
import shutil
import textwrap
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from quickturn.cli import flags
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.runtime.settings import Settings

if TYPE_CHECKING:
    from quickturn.lab.report.findings import Findings
    from quickturn.lab.report.periods import Period

_LABEL_COLUMNS = 12
_FEWEST_COLUMNS = 40
_MOST_COLUMNS = 100


def report(
    source: Annotated[
        Path | None,
        typer.Argument(help="A home folder or a probe's saved JSON, in place of this home."),
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Such as 30m, 7d, yesterday, 14:30 or a date.")
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="The same forms.")] = None,
    before: Annotated[
        str | None,
        Option(
            metavar="TIME|TIME..TIME|PATH",
            help="Compare with what came before a time, a range, another home or a saved probe.",
        ),
    ] = None,
    objective: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT", help="Such as 'p95 first sound under 1 s', in place of the setting."
        ),
    ] = None,
    price: Annotated[
        list[str] | None,
        Option(metavar="NAME=AMOUNT", help="Such as machine_hour=0.10 or million_tokens_out=0.6."),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")] = Path(
        "quickturn-report.html"
    ),
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the verdict.")] = False,
    config: flags.Config = None,
) -> None:
    """Name the bottleneck in recorded requests, and write an HTML page of plots."""
    from quickturn.lab.report.figures import parse_prices
    from quickturn.lab.report.findings import examine
    from quickturn.lab.report.page import page
    from quickturn.lab.report.periods import Period
    from quickturn.lab.report.sources import no_requests, read_source
    from quickturn.runtime.objectives import Objective

    settings = Settings.load(config, objectives=objective or None)
    prices = parse_prices(settings.prices, price or ())
    now_s = time.time()
    period = Period.parse(since, until, now_s)
    if output.suffix.lower() not in (".html", ".htm"):  # so it never replaces a store or a probe
        raise InputError(f"--output must end in .html, and {output} does not.")
    if not (source or settings.home.exists()):
        raise no_requests(settings.home)
    path = source or settings.home
    earlier = None
    if before:
        earlier_path, earlier_period, period = _parse_before(before, path, period, now_s)
        earlier = read_source(earlier_path, earlier_period, with_users=False)
    objectives = [Objective.parse(text) for text in settings.objectives]
    findings = examine(read_source(path, period), earlier, objectives, prices)
    with replacing(output) as file:
        file.write(page(findings).encode(errors="replace"))
    if as_json:
        typer.echo(json.dumps(asdict(findings), indent=2))
    else:
        _print(findings, output)


def _parse_before(
    before: str, path: Path, period: "Period", now_s: float
) -> tuple[Path, "Period", "Period"]:
    """Return where the earlier requests are, their period, and the period of the later ones."""
    from quickturn.lab.report.periods import Period, parse_moment

    if _names_a_file(before):
        return Path(before), Period(), period
    start, is_range, end = before.partition("..")
    if is_range:
        then = Period.parse(start, end or "now", now_s)
        since_s = period.since_s if math.isfinite(period.since_s) else then.until_s
        return path, then, replace(period, since_s=since_s)
    change_s = parse_moment(before, now_s)
    if not period.since_s < change_s < period.until_s:
        raise InputError(f"--before {before} must lie between --since and --until.")
    return path, replace(period, until_s=change_s), replace(period, since_s=change_s)


def _names_a_file(text: str) -> bool:
    if text.endswith((".json", ".db")) or "/" in text or "\\" in text:
        return True
    try:
        return Path(text).exists()
    except OSError:
        return False


def _print(findings: "Findings", output: Path) -> None:
    """Print the verdict in two columns. A label is shown once for all of its lines."""
    from quickturn.lab.report.findings import describe_scope, verdict

    rows = [*verdict(findings), ("From", describe_scope(findings.source))]
    if findings.before:
        rows.append(("Before", describe_scope(findings.before)))
    rows.append(("Plots", str(output)))
    terminal_columns = shutil.get_terminal_size((_MOST_COLUMNS, 0)).columns
    columns = min(max(terminal_columns, _FEWEST_COLUMNS), _MOST_COLUMNS)
    wrapper = textwrap.TextWrapper(
        columns - _LABEL_COLUMNS, break_long_words=False, break_on_hyphens=False
    )
    last_label = None
    for label, text in rows:
        for line in wrapper.wrap(text):
            shown = "" if label == last_label else label
            typer.echo(typer.style(shown.ljust(_LABEL_COLUMNS), bold=True) + line)
            last_label = label
