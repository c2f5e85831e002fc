"""`quickturn test`: scenario files, their checks, and calls through the real models."""

import asyncio
import json
import re
import subprocess
import sys
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn import Assistant, Call, Engine, Say, action, hang_up, lookup
from quickturn.conversation.events import Item
from quickturn.conversation.tools.tool import as_tool
from quickturn.lab.scenarios.caller import Exchange, ToolUse, dial
from quickturn.lab.scenarios.checks import Checker, fits, mentions
from quickturn.lab.scenarios.running import run_scenario
from quickturn.lab.scenarios.scenario import (
    MAX_FILE_BYTES,
    Expectations,
    Scenario,
    find_scenarios,
    read_scenario,
)
from quickturn.lab.scenarios.voice import CallerVoice
from quickturn.runtime.errors import InputError
from tests.serving import running
from tests.support import CALLER_VOICE, MODELS

EXAMPLES = Path(__file__).parents[2] / "examples"
HELLO = '[[turn]]\nsay = "Hello"\n'


@lookup("What is my balance?", "How much is in my account?")
def balance(account: Literal["checking", "savings"]) -> Say:
    """Get the balance of an account.

    account: Which account?
    """
    return Say(f"Your {account} balance is $1,240.")


@lookup("What is the date today?", "What day is it?")
def today(call: Call) -> Say:
    """Tell the date."""
    return Say(f"It is {call.today}, {call.variables.get('name')} on {call.caller}.")


@action("Block my card", "I lost my card")
def block_card() -> Say:
    """Block the caller's card."""
    return Say("Your card is blocked.")


@lookup("Where is my parcel?", limit_s=600)
async def parcel() -> str:
    """Track a parcel."""
    await asyncio.Event().wait()


@pytest.fixture(scope="module")
def bank():
    tools = [balance, today, block_card, parcel, hang_up()]
    main = Assistant(greeting="Welcome.", tools=tools)
    hasty = Assistant(numbers=["+15550199"], tools=[today], silence_s=0.1)
    named = {"hasty": hasty, "personal": Assistant(greeting="Hello {{name}}.")}
    with Engine(assistant=main, assistants=named, **MODELS) as engine:
        yield engine


async def play(engine, *turns, spoken=False, timeout_s=120, **fields):
    scenario = Scenario.model_validate({"turn": list(turns), "voice": CALLER_VOICE, **fields})
    return await run_scenario(engine, scenario, spoken=spoken, timeout_s=timeout_s)


# Files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    line = "你好，我想预约下个星期二上午十点的门诊，请问还有时间吗？"
    path = tmp_path / "a.toml"
    path.write_bytes(f'now = 2027-03-03\r\n[[turn]]\r\nsay = "{line}"\r\n'.encode(encoding))
    scenario = read_scenario(path)
    assert scenario.turns[0].say == line
    assert scenario.now == datetime(2027, 3, 3, 12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "turn: Field required"),
        ("[[turn]]\nsay = Hello", r"not valid TOML.*line 2"),
        (HELLO + '[[turn]]\nsya = "Hi"', "turn 2, sya: there is no such key.*never_says"),
        (HELLO + "[expect]\nsay = 'Hi'", "expect, say: there is no such key"),
        ('now = "Monday"\n' + HELLO, "now: write it without quotation marks"),
        ('timezone = "Mars"\n' + HELLO, "timezone: There is no time zone 'Mars'"),
        (HELLO + 'says = ["Hi", "?"]', "turn 1, says 2: each phrase needs a word"),
        (HELLO + 'runs = "balance"', "turn 1, runs: write each run as"),
        (HELLO + "within_ms = 0", "within_ms: Input should be greater than 0"),
        (HELLO + 'ends = "soon"', "ends: Input should be 'hang_up', 'transfer' or 'open'"),
        (HELLO + '[[answer]]\nwhen = "name"', "answer 1, say: Field required"),
        (f'[[turn]]\nsay = "{"a" * 1001}"', "at most 1000 characters"),
        ("#" * (MAX_FILE_BYTES + 1), "over the limit of 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, cause):
    path = tmp_path / "bad.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=rf"bad\.toml.*{cause}"):
        read_scenario(path)


KEYS = [
    "[[turn]]",
    "[[answer]]",
    "[expect]",
    "say",
    "says",
    "runs",
    "runs.a",
    "now",
    "turn",
    "when",
]
VALUES = ['"Hi"', '""', "1", "nan", "[]", "[{}]", "{ a = 1 }", "2027-03-03", "10:00:00", "[[1]]"]
LINES = st.builds(
    lambda key, value: key if "[" in key else f"{key} = {value}",
    st.sampled_from(KEYS),
    st.sampled_from(VALUES),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(LINES, max_size=6).map("\n".join).map(str.encode) | st.binary(max_size=30))
def test_any_file_is_read_or_refused(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_bytes(data)
    try:
        assert read_scenario(path).turns
    except InputError as error:
        assert "any.toml" in str(error)


def test_a_folder_is_searched_in_order_without_settings_or_hidden_files(tmp_path):
    for name in ["b.toml", "a/c.TOML", "quickturn.toml", ".venv/d.toml", "._b.toml", "notes.md"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(HELLO)
    assert list(find_scenarios([tmp_path])) == [tmp_path / "a/c.TOML", tmp_path / "b.toml"]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="no scenarios in"):
        find_scenarios([tmp_path / "empty"])


# Checks


@pytest.mark.parametrize(
    ("expected", "actual", "is_same"),
    [
        ("Ann Lee", "ann lee", True),
        ("Ann Lee", "Ann Lee.", False),
        ("None", None, False),
        (50, 50.0, True),
        (50, "50", True),
        (50, 50.5, False),
        (1, True, False),
        (date(2027, 3, 9), "2027-03-09", True),
        (date(2027, 3, 9), "Tuesday", False),
        (time(10), "10:00", True),
        (time(10), "22:00:00", False),
        ({"a": [1, 2]}, {"a": [1, 2], "b": 3}, True),
        ({"a": [1, 2]}, {"a": [1]}, False),
        ({"a": 1}, {}, False),
    ],
)
def test_arguments_are_compared_by_value(expected, actual, is_same):
    assert fits(expected, actual) is is_same


def test_phrases_are_whole_words_in_order():
    assert mentions("You're BOOKED, for 10.", "reserved|booked for 10")
    assert mentions("您的预约已确认。", "已确认")
    assert not mentions("It is unblocked.", "blocked")
    assert not mentions("It costs $150.", "$15")


def failures_of(expected, *tools, **fields):
    checker = Checker({"balance": as_tool(balance), "block_card": as_tool(block_card)})
    exchange = Exchange("Hi", {"1": Item("1", "assistant", "It is done.")}, list(tools), **fields)
    unmet = list(checker.unmet(Expectations.model_validate(expected), [exchange]))
    return unmet + list(checker.surprises([exchange]))


def test_each_unmet_expectation_is_described():
    block = ToolUse("block_card", {}, "", failed=False)
    savings = ToolUse("balance", {"account": "savings"}, "", failed=False)
    checking = replace(savings, arguments={"account": "checking"})
    assert not failures_of({"says": "done", "within_ms": 9, "ends": "open"}, savings, latency_ms=8)
    assert not failures_of({"runs": {"balance": [{}, {"account": "savings"}]}}, savings, checking)
    assert failures_of({"runs": {"balance": {"account": "checking"}}}, savings) == [
        'balance(account="checking") did not run.'
    ]
    assert failures_of({"runs": {"block_card": {}}}, block, replace(block)) == [
        "The action block_card() was not expected."
    ]
    assert failures_of({"never_runs": "block_card"}, block) == ["block_card() ran, and must not."]
    assert failures_of({"says": "sorry", "never_says": "done", "ends": "hang_up"}) == [
        'It did not say "sorry".',
        'It said "done", and must not.',
        "It ended with an open line, not a hang-up.",
    ]
    assert failures_of({"within_ms": 500}, latency_ms=1200) == [
        'The reply to "Hi" took 1,200 ms, over the limit of 500.'
    ]
    assert failures_of({"within_ms": 500}) == ['"Hi" got no reply.']
    assert failures_of({}, ToolUse("balance", {}, "Oh.", failed=True)) == ["balance() failed. Oh."]


# Calls


async def test_the_caller_answers_what_is_asked_and_has_the_scenarios_date(bank):
    result = await play(
        bank,
        {"say": "What is my balance?", "runs": {"balance": {"account": "savings"}}},
        {"say": "What is the date today?", "says": "2031-05-06 Ann on +15550100"},
        {"say": "Goodbye.", "runs": {"hang_up": {}}, "ends": "hang_up"},
        {"say": "Hello?"},
        answer=[
            {"when": "name", "say": "Ann."},
            {"when": "account", "unless": "which", "say": "Checking."},
            {"when": "account", "say": ["Savings.", "Checking."]},
        ],
        now=datetime(2031, 5, 6, 9),
        caller="+15550100",
        variables={"name": "Ann"},
        expect={"says": "Welcome"},
    )
    assert result.failures == ["Turn 4: The call was already over."]


async def test_only_a_silent_line_counts_as_silence(bank):
    result = await play(
        bank,
        {"say": "What is the date today?", "runs": {"today": {}}, "never_says": "still there"},
        {"say": "", "says": "still there", "ends": "open"},
        {"say": "", "ends": "hang_up"},
        line="+15550199",
        spoken=True,
    )
    assert not result.failures


async def test_a_name_that_the_assistant_lacks_is_refused(bank):
    with pytest.raises(InputError, match=r"no tool called blok_card\. It has balance"):
        await play(bank, {"say": "Hi", "never_runs": "blok_card"})
    with pytest.raises(InputError, match=r"no tool called balance\. It has today"):
        await play(bank, {"say": "Hi", "never_runs": "balance"}, assistant="hasty")
    with pytest.raises(InputError, match=r"no parameter kind\. It has account"):
        await play(bank, {"say": "Hi", "runs": {"balance": {"kind": "savings"}}})


async def test_a_call_that_is_refused_is_a_failure(bank):
    result = await play(bank, {"say": "Hi"}, assistant="personal")
    [failure] = result.failures
    assert re.match("The call failed.*name", failure)


async def test_a_reply_that_never_comes_ends_the_scenario(bank):
    result = await play(bank, {"say": "Where is my parcel?"}, timeout_s=0.3)
    assert "No whole reply came in 0.3 s." in result.failures


async def test_a_spoken_action_runs_once_the_turn_is_over(bank):
    result = await play(bank, {"say": "I lost my card."}, spoken=True, telephone=True)
    assert result.failures == ["The action block_card() was not expected."]
    assert mentions(result.exchanges[1].heard[0], "lost my card")


@pytest.mark.slow
async def test_a_turn_that_goes_on_after_a_pause_takes_its_action_back(bank):
    turn = {"say": "Block my card.... No, wait, do not block it."}
    result = await play(bank, turn, spoken=True, expect={"never_runs": "block_card"})
    assert not result.failures
    assert len(result.exchanges[1].heard) == 1


@pytest.mark.slow
async def test_slow_models_do_not_change_where_a_turn_ends(bank):
    await bank.fetch_voice(CALLER_VOICE)
    async with dial(bank, Call(), CallerVoice(bank, CALLER_VOICE), timeout_s=120) as caller:
        conversation = caller._conversation
        hear = conversation.hear
        frames = 0

        async def stalling(samples):
            nonlocal frames
            frames += 1
            await asyncio.sleep(2 if frames == 35 else 0)  # as long as a muted microphone's wait
            await hear(samples)

        conversation.hear = stalling
        exchange = await caller.say("How much money is there in my savings account?")
    assert [use.arguments for use in exchange.tools] == [{"account": "savings"}]
    assert len(exchange.heard) == 1


@pytest.mark.slow
@pytest.mark.parametrize("spoken", [False, True])
async def test_a_timed_reply_is_held_to_its_limit(bank, spoken):
    turn = {"say": "What is my savings balance?", "says": "$1,240", "within_ms": 0.001}
    result = await play(bank, turn, {"say": "What is my checking balance?"}, spoken=spoken)
    [failure] = result.failures
    assert failure.endswith("over the limit of 0.001.")
    assert result.exchanges[2].latency_ms is None


@pytest.mark.slow
@pytest.mark.parametrize("spoken", [False, True])
async def test_an_upstream_is_waited_for(bank, spoken):
    turns = [
        {"say": f"What is my {kind} balance?", "says": kind} for kind in ("savings", "checking")
    ]
    with running(bank) as url, Engine(upstream=url.replace("http", "ws")) as relay:
        result = await play(relay, *turns, spoken=spoken)
    assert not result.failures


# The command


def run_command(*arguments):
    models = [f"--{name}={MODELS[name]}" for name in ("asr", "llm", "voice")]
    command = [sys.executable, "-m", "quickturn", "test", *models, "--timeout=300", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("example", ["appointments", "bank"])
def test_the_examples_pass_their_scenarios(example, tmp_path):
    folder = EXAMPLES / example
    for path in folder.glob("scenarios/*.toml"):  # without the limits, which depend on the machine
        (tmp_path / path.name).write_text(re.sub(r"within_ms.*", "", path.read_text()))
    done = run_command(tmp_path, "--assistant", folder / "assistant.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith(" passed, 0 failed.\n")


@pytest.mark.slow
def test_a_failure_gives_status_1_and_the_other_scenarios_still_run(tmp_path):
    (tmp_path / "a.toml").write_text('[[turn]]\nsay = "1#"\nruns.sign_in = {}\nsays = "signed in"')
    (tmp_path / "b.toml").write_text('[[turn]]\nsay = "10011234#"\nruns.sign_in = {}')
    done = run_command(tmp_path, "--assistant", EXAMPLES / "bank/assistant.py", "--json")
    first, second = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1
    assert first["failures"] == ['Turn 1: It did not say "signed in".']
    assert second["passed"]
    assert second["exchanges"][1]["tools"][0]["name"] == "sign_in"
