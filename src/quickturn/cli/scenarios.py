"""`quickturn test`: run scenarios against an assistant."""

import asyncio
import gc
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from quickturn.cli import flags
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.settings import Settings

if TYPE_CHECKING:
    from quickturn.engine import Engine
    from quickturn.lab.scenarios.running import Result
    from quickturn.lab.scenarios.scenario import Scenario


def test(
    paths: Annotated[list[Path], Argument(help="Scenario files, or folders of them.")],
    spoken: Annotated[
        bool, Option("--spoken", help="Speak the caller's lines in place of typing them.")
    ] = False,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Also show the calls that pass.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print each result as a line of JSON.")] = False,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=0.1, help="How long a line and its reply may take.")
    ] = 60,
    config: flags.Config = None,
    assistant: flags.Assistant = None,
    asr: flags.Asr = None,
    llm: flags.Llm = None,
    llm_model: flags.LlmModel = None,
    voice: flags.Voice = None,
    temperature: flags.Temperature = None,
) -> None:
    """Play scenarios to an assistant, and check its tools, words and latency."""
    from quickturn.lab.scenarios.scenario import find_scenarios

    scenarios = find_scenarios(paths)  # a bad file is reported before any model loads
    settings = Settings.load(
        config,
        assistant=assistant,
        asr=asr,
        llm=llm,
        llm_model=llm_model,
        voice=voice,
        temperature=temperature,
        only="talk",
    )
    if "temperature" not in settings.model_fields_set:  # so that two runs agree
        settings = settings.model_copy(update={"temperature": 0})
    from quickturn.engine import Engine
    from quickturn.lab.scenarios.running import run_scenario

    async def count_failures(engine: Engine) -> int:
        await _prepare(engine, scenarios, spoken=spoken)
        failed = 0
        for path, scenario in scenarios.items():
            result = await run_scenario(engine, scenario, spoken=spoken, timeout_s=timeout)
            failed += bool(result.failures)
            if as_json:
                typer.echo(json.dumps(_as_json(path, result), ensure_ascii=False))
            else:
                _show(path, result, verbose=verbose)
        return failed

    with Engine(settings) as engine:
        failed = asyncio.run(count_failures(engine))
    typer.echo(f"{len(scenarios) - failed} passed, {failed} failed.", err=as_json)
    raise typer.Exit(1 if failed else 0)


async def _prepare(engine: "Engine", scenarios: "Mapping[Path, Scenario]", *, spoken: bool) -> None:
    """Check the scenarios against the assistant's tools, and load its models."""
    from quickturn.lab.scenarios.running import toolbox_for

    for path, scenario in scenarios.items():
        try:
            await toolbox_for(engine, scenario)
            if spoken:
                await engine.fetch_voice(scenario.voice)
        except (InputError, ModelError) as error:
            raise InputError(f"{path}: {error}") from None
    await engine.awarm()
    gc.freeze()  # a full collection over everything imported would stall a timed turn


def _show(path: Path, result: "Result", *, verbose: bool) -> None:
    from quickturn.lab.scenarios.running import transcript

    verdict = typer.style("FAIL", fg="red") if result.failures else typer.style("pass", fg="green")
    typer.echo(f"{verdict}  {path}")
    for failure in result.failures:
        typer.echo(f"      {failure}")
    if result.failures or verbose:
        for line in transcript(result.exchanges):
            typer.echo(f"        {line}")


def _as_json(path: Path, result: "Result") -> dict[str, Any]:
    exchanges = [
        {
            "line": exchange.line,
            "heard": exchange.heard,
            "tools": [asdict(use) for use in exchange.tools],
            "reply": exchange.reply,
            "latency_ms": exchange.latency_ms,
            "ending": exchange.ending,
        }
        for exchange in result.exchanges
    ]
    return {
        "scenario": str(path),
        "passed": not result.failures,
        "failures": result.failures,
        "exchanges": exchanges,
    }
