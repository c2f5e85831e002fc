"""Compares what happened in a call with what its scenario expects."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
from typing import Any

from pydantic import TypeAdapter, ValidationError

from quickturn.conversation.tools.tool import Tool
from quickturn.lab.scenarios.caller import Exchange, ToolUse
from quickturn.lab.scenarios.scenario import ALTERNATIVE, Arguments, Expectations, Scenario
from quickturn.models.llama.grammar import properties
from quickturn.runtime.errors import InputError
from quickturn.text.sentences import folded_words

_ENDINGS = {"hang_up": "a hang-up", "transfer": "a transfer", "open": "an open line"}


def mentions(text: str, phrase: str) -> bool:
    """Whether a text holds the words of a phrase, or of any of its alternatives."""
    words = f" {' '.join(folded_words(text))} "
    return any(f" {' '.join(folded_words(each))} " in words for each in phrase.split(ALTERNATIVE))


def describe_use(name: str, arguments: Arguments) -> str:
    """Write a run of a tool as a function call."""
    values = [
        f"{key}={json.dumps(value, ensure_ascii=False, default=str)}"
        for key, value in arguments.items()
    ]
    return f"{name}({', '.join(values)})"


def check_names(scenario: Scenario, tools: Mapping[str, Tool]) -> None:
    """Refuse a tool or a parameter that the assistant lacks, as its check would test nothing."""
    for expected in (*scenario.turns, scenario.expect):
        for name in (*expected.runs, *expected.never_runs):
            if name not in tools:
                known = f"It has {', '.join(tools)}" if tools else "Name one with --assistant"
                raise InputError(f"The assistant has no tool called {name}. {known}.")
            parameters = properties(tools[name].spec.parameters)
            for key in (key for arguments in expected.runs.get(name, ()) for key in arguments):
                if key not in parameters:
                    known = ", ".join(parameters) or "none"
                    raise InputError(f"The tool {name} has no parameter {key}. It has {known}.")


class Checker:
    """Checks the parts of one call, and remembers which runs of tools were expected."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        self._expected_ids: set[int] = set()

    def unmet(self, expected: Expectations, exchanges: Sequence[Exchange]) -> Iterator[str]:
        """Describe each expectation that these exchanges do not meet."""
        uses = [use for exchange in exchanges for use in exchange.tools]
        yield from self._missing_runs(expected, uses)
        for use in uses:
            if use.name in expected.never_runs:
                self._expected_ids.add(id(use))  # or it would be reported twice
                yield f"{describe_use(use.name, use.arguments)} ran, and must not."

        replies = [exchange.reply for exchange in exchanges]
        for phrase in expected.says:
            if not any(mentions(reply, phrase) for reply in replies):
                yield f'It did not say "{phrase}".'
        for phrase in expected.never_says:
            if any(mentions(reply, phrase) for reply in replies):
                yield f'It said "{phrase}", and must not.'

        if expected.within_ms:
            yield from _late_replies(exchanges, expected.within_ms)
        ending = exchanges[-1].ending
        if expected.ends not in (None, ending):
            yield f"It ended with {_ENDINGS[ending]}, not {_ENDINGS[expected.ends or ending]}."

    def surprises(self, exchanges: Sequence[Exchange]) -> Iterator[str]:
        """Describe each error, and each action that nothing expected. Call it last."""
        for exchange in exchanges:
            yield from exchange.errors
            for use in exchange.tools:
                if use.failed:
                    yield f"{describe_use(use.name, use.arguments)} failed. {use.output}"
                elif not (id(use) in self._expected_ids or self._tools[use.name].read_only):
                    yield f"The action {describe_use(use.name, use.arguments)} was not expected."

    def _missing_runs(self, expected: Expectations, uses: Sequence[ToolUse]) -> Iterator[str]:
        for name, runs in expected.runs.items():
            unclaimed = [use for use in uses if use.name == name]
            # A run that names few arguments must not take the only match of one that names more.
            for arguments in sorted(runs, key=len, reverse=True):
                match = next((use for use in unclaimed if fits(arguments, use.arguments)), None)
                if match:
                    unclaimed = [use for use in unclaimed if use is not match]
                    self._expected_ids.add(id(match))
                else:
                    yield f"{describe_use(name, arguments)} did not run."


def fits(expected: object, actual: object) -> bool:
    """Whether a value from JSON is the expected one. Case and further keys do not count."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and fits(value, actual[key]) for key, value in expected.items()
        )
    if isinstance(expected, list):
        if not isinstance(actual, list):
            return False
        return len(actual) == len(expected) and all(map(fits, expected, actual))
    if isinstance(expected, bool) or isinstance(actual, bool) or actual is None:
        return expected is actual
    if isinstance(expected, str):
        return expected.casefold() == str(actual).casefold()
    # A model may write a number as text, and JSON has no dates.
    kind: Any = type(expected) if isinstance(expected, date | time) else int | float
    try:
        return bool(TypeAdapter(kind).validate_python(actual) == expected)
    except ValidationError:
        return False


def _late_replies(exchanges: Sequence[Exchange], limit_ms: float) -> Iterator[str]:
    for exchange in exchanges:
        if not exchange.line:
            continue
        if exchange.latency_ms is None:
            yield f'"{exchange.line}" got no reply.'
        elif exchange.latency_ms > limit_ms:
            took = f"{exchange.latency_ms:,.0f} ms"
            yield f'The reply to "{exchange.line}" took {took}, over the limit of {limit_ms:,g}.'
