"""No input makes a parser fail in a way that is not written for the user, or keeps it busy."""

import json
import os
import time
import traceback
from contextlib import suppress
from random import Random

import pytest

from quickturn.runtime.errors import QuickturnError
from tests.fuzzing.mutations import mutated_file, mutated_text
from tests.fuzzing.parsers import OF_BYTES, OF_TEXT

# Of this thread's own processor time, which load does not stretch. Inputs take milliseconds.
HANG_S = 2
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
REPEATED_CHARACTERS = 30_000
UNITS = (
    *'1aA一中.,-_*`[(<>&"\\|#$/:@\n\t\u0301',
    *(" ", "1 ", "1,", "1.", "1-", "a.", "a-", "a@", "a ", "one ", "Dr. ", "[a](", "![", "*a "),
    *("<a ", "<b>", '<a b="', "<!--", "&#", "{{", "$$", "> ", "- ", " \n", '",', "<tool_call>{"),
)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def faults(parse, inputs):
    """The shortest input for each kind of fault."""
    found = {}
    for given in sorted(inputs, key=len, reverse=True):
        started_s = time.thread_time()
        try:
            with suppress(QuickturnError):
                parse(given)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "quickturn" in frame.filename] or frames
            found[f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}"] = given[:900]
        if (took_s := time.thread_time() - started_s) > HANG_S:
            found[f"{took_s:.1f} s"] = given[:200]
    return found


def damaged(name, seed, rounds):
    """The parser, and its samples after damage. It must take the samples themselves."""
    random = Random(seed)
    if name in OF_TEXT:
        parse, sample = OF_TEXT[name]
        samples, mutated = [sample], mutated_text
    else:
        parse, make = OF_BYTES[name]
        samples, mutated = make(), mutated_file
    for sample in samples:
        parse(sample)
    return parse, [mutated(random, random.choice(samples)) for _ in range(rounds)]


@pytest.mark.parametrize("rounds", [10, pytest.param(ROUNDS, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [*OF_BYTES, *OF_TEXT])
def test_damaged_input_is_read_or_refused(name, rounds, seed):
    assert faults(*damaged(name, seed, rounds)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*OF_TEXT, ".txt", ".md", ".html", ".srt", ".csv", "memory.csv"])
def test_repetitive_input_takes_no_quadratic_time(name):
    runs = [unit * (REPEATED_CHARACTERS // len(unit)) for unit in UNITS]
    texts = [f"{opening}{run} a!" for run in runs for opening in ("", "a ")]
    if name in OF_TEXT:
        assert faults(OF_TEXT[name][0], texts) == {}
    else:
        head = "00:01.0 --> 00:02.0\n" * (name == ".srt")
        assert faults(OF_BYTES[name][0], [(head + text).encode() for text in texts]) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", [".json", ".ass"])
def test_a_repetitive_message_takes_no_quadratic_time(name):
    units = (*UNITS, "%", "%s ", "{a,plural,a{", "{\\i1}", "{\\p1", "\\N", "&a")
    texts = [f"a {unit * (REPEATED_CHARACTERS // len(unit))} a!" for unit in units]
    event = "[Events]\nDialogue: 0,0:00:01.00,0:00:02.00,,,0,0,0,,"
    files = [json.dumps([text]) if name == ".json" else event + text for text in texts]
    assert faults(OF_BYTES[name][0], [file.encode() for file in files]) == {}
