"""Plays a scenario to an assistant, and writes out how it went."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from quickturn.conversation.call import Call
from quickturn.conversation.toolbox import Toolbox
from quickturn.engine import Engine
from quickturn.lab.scenarios.caller import DEFAULT_TIMEOUT_S, Exchange, SimulatedCaller, dial
from quickturn.lab.scenarios.checks import Checker, check_names, describe_use, mentions
from quickturn.lab.scenarios.scenario import Answer, Scenario
from quickturn.lab.scenarios.voice import CallerVoice
from quickturn.runtime.errors import QuickturnError
from quickturn.text.sentences import is_question, split_sentences


@dataclass(frozen=True)
class Result:
    """How a scenario went. It has passed if there are no failures."""

    failures: list[str]
    exchanges: list[Exchange]


async def run_scenario(
    engine: Engine,
    scenario: Scenario,
    *,
    spoken: bool = False,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> Result:
    """Call the engine's assistant as the scenario says. Its tools really run."""
    toolbox = await toolbox_for(engine, scenario)
    voice = None
    if spoken:
        await engine.fetch_voice(scenario.voice)
        voice = CallerVoice(engine, scenario.voice, toolbox.language, scenario.telephone)
    exchanges: list[Exchange] = []
    try:
        async with dial(engine, _call_of(scenario), voice, timeout_s) as caller:
            exchanges = caller.exchanges
            failures = await _play(scenario, caller, Checker(toolbox.tools))
    except QuickturnError as error:  # such as a hook that raised, or a missing variable
        failures = [f"The call failed. {error}"]
    return Result(failures, exchanges)


async def toolbox_for(engine: Engine, scenario: Scenario) -> Toolbox:
    """Open the tools of the assistant that a scenario calls, and check its names against them."""
    toolbox = await engine.toolbox(engine.assistants.choose(_call_of(scenario)))
    check_names(scenario, toolbox.tools)
    return toolbox


def last_reply(exchanges: Sequence[Exchange]) -> str:
    """Return the assistant's latest words. A line that it did not hear leaves them standing."""
    return next((exchange.reply for exchange in reversed(exchanges) if exchange.reply), "")


def question_in(reply: str) -> str:
    """Return the last question of a reply, or all of it if it asks none."""
    questions = [sentence for sentence in split_sentences(reply) if is_question(sentence.strip())]
    return questions[-1] if questions else reply


def transcript(exchanges: Sequence[Exchange]) -> Iterator[str]:
    """Yield the lines of a call, as they are shown to a user."""
    for exchange in exchanges:
        if exchange.line is not None:
            yield f"caller     {exchange.line or '(silence)'}"
        for text in exchange.heard:
            yield f"  heard    {text}"
        for use in exchange.tools:
            yield f"  ran      {describe_use(use.name, use.arguments)}"
        if exchange.reply:
            latency = "" if exchange.latency_ms is None else f"  ({exchange.latency_ms:,.0f} ms)"
            yield f"assistant  {' '.join(exchange.reply.split())}{latency}"
        if exchange.ending != "open":
            yield f"  ended    {exchange.ending}"


class _Answers:
    """The answers that a caller has yet to give."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self._unsaid = [(answer, deque(answer.say)) for answer in answers]

    def take(self, reply: str) -> str | None:
        """Use up the next line of the first answer that fits a reply, if any does."""
        question = question_in(reply)
        for answer, lines in self._unsaid:
            is_asked = all(mentions(question, phrase) for phrase in answer.when)
            if lines and is_asked and not any(mentions(reply, each) for each in answer.unless):
                return lines.popleft()
        return None


async def _play(scenario: Scenario, caller: SimulatedCaller, checker: Checker) -> list[str]:
    """Take each turn, with the answers that follow it, and return the failures."""
    answers = _Answers(scenario.answers)
    failures = []
    for number, turn in enumerate(scenario.turns, 1):
        if caller.is_over:
            failures.append(f"Turn {number}: The call was already over.")
            break
        start = len(caller.exchanges)
        is_timed = bool(turn.within_ms or scenario.expect.within_ms)
        line: str | None = turn.say
        while line is not None and not caller.is_over:
            await caller.say(line, timed=is_timed)
            line = answers.take(last_reply(caller.exchanges))
        unmet = checker.unmet(turn, caller.exchanges[start:])
        failures += [f"Turn {number}: {failure}" for failure in unmet]
    failures += checker.unmet(scenario.expect, caller.exchanges)
    failures += checker.surprises(caller.exchanges)
    return failures


def _call_of(scenario: Scenario) -> Call:
    shared = {"assistant", "caller", "line", "direction", "variables", "timezone"}
    fields = scenario.model_dump(include=shared)
    if scenario.now:
        fields["started_at"] = scenario.now
    return Call(**fields, transport="phone" if scenario.telephone else "python")
