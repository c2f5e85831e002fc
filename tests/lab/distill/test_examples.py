import json
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st

from quickturn.lab.distill.examples import Example, gather, read_log, split
from quickturn.lab.distill.folder import DistillRecipe
from quickturn.models.chat import Message
from quickturn.models.chat_translator import prompt
from quickturn.routing import recording
from quickturn.runtime.errors import InputError
from quickturn.translation.memory import Memory
from tests.lab.distill.desk import chat, write_log

ASKED = {
    "messages": [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "你好"}]
}
ANSWERED = {"choices": [{"message": {"role": "assistant", "content": " 您好！"}}]}
GREETING = Example((Message("system", "Be brief."), Message("user", "你好")), "您好！")


def read(tmp_path, *lines, encoding="utf-8"):
    skipped = Counter()
    return read_log(write_log(tmp_path / "log.jsonl", lines, encoding), None, skipped), skipped


@pytest.mark.parametrize(
    "line",
    [
        {"messages": [*ASKED["messages"], ANSWERED["choices"][0]["message"]]},
        ASKED | ANSWERED,
        ASKED | {"response": ANSWERED},
        {"request": ASKED, "response": ANSWERED},
        {"body": ASKED, "response": {"body": ANSWERED}},
    ],
)
def test_each_shape_of_log_gives_the_same_example(tmp_path, line):
    assert read(tmp_path, line) == ([GREETING], {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_log_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert read(tmp_path, ASKED | ANSWERED, encoding=encoding)[0] == [GREETING]


def test_only_a_fine_tuning_file_teaches_its_earlier_turns(tmp_path):
    turns = chat("a", "1")["messages"] + chat("b", "2")["messages"][1:]
    unwanted = [*turns[:2], turns[2] | {"weight": 0}, *turns[3:]]
    for line, replies in [
        ({"messages": turns}, ["1", "2"]),
        ({"messages": unwanted}, ["2"]),
        ({"messages": turns, "version": 1, "task": "chat"}, ["2"]),
        ({"request": {"messages": turns[:-1]}, "response": ANSWERED}, ["您好！"]),
        ({"request": {"messages": turns[:-1]}, "response": {"error": {}}}, []),
    ]:
        assert [example.reply for example in read(tmp_path, line)[0]] == replies


def test_what_cannot_be_learnt_is_counted_by_its_cause(tmp_path):
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}
    examples, skipped = read(
        tmp_path,
        ASKED | ANSWERED,
        ASKED,
        ASKED | {"choices": [{"message": call}]},
        ASKED | {"choices": [ANSWERED["choices"][0] | {"finish_reason": "length"}]},
        chat([{"type": "image_url"}], "A cat."),
        {"event": "secret"},
    )
    assert examples == [GREETING]
    assert list(skipped) == [
        "without a reply",
        "with tool calls",
        "cut short",
        "with images or audio",
        "unreadable in log.jsonl (Line 6 has no messages)",
    ]


def test_a_file_that_is_no_log_is_refused(tmp_path):
    (path := tmp_path / "log.csv").write_text("question,answer\n")
    with pytest.raises(InputError, match=r"log\.csv is not a log .* Line 1 is not JSON"):
        read_log(path, None, Counter())


WORDS = st.sampled_from(
    ["messages", "role", "content", "user", "assistant", "choices", "message", "response", "type"]
)
JSON = st.recursive(
    st.none() | st.integers() | WORDS, lambda x: st.lists(x, max_size=3) | st.dictionaries(WORDS, x)
)


@trials(max_examples=40, derandomize=True, deadline=None)
@given(JSON, st.text().filter(str.strip), st.integers(0, 200))
def test_no_line_harms_its_neighbours(tmp_path_factory, junk, text, cut):
    line = json.dumps(chat("?", text))
    path = tmp_path_factory.getbasetemp() / "log.jsonl"
    path.write_text(f"{json.dumps(junk)}\r\n{line[:cut]}\r\n\r\n{line}")
    assert read_log(path, None, Counter())[-1].reply == text.strip()


def test_duplicates_go_and_private_details_are_masked(tmp_path, settings):
    lines = [
        chat("Where  is it?", "Old."),
        *(chat(f"Write to {who}", f"Sent to {who}") for who in ("a@example.com", "b@example.com")),
        chat("Your number?", "It is [PHONE_1]."),
        chat("where is it?", "New."),
    ]
    recipe = DistillRecipe(logs=[write_log(tmp_path / "log.jsonl", lines)])
    examples = gather(recipe, settings, [], skipped := Counter())
    written, corrected = examples
    address = written.messages[-1].content.removeprefix("Write to ")
    assert "@" in address and address not in ("a@example.com", "b@example.com")
    assert (written.reply, corrected.reply) == (f"Sent to {address}", "New.")
    assert skipped == {"duplicates": 2, "with a masked detail in the reply alone": 1}


def test_recordings_of_several_keys_are_mixed_only_on_request(settings):
    with pytest.raises(InputError, match="--all-keys"):
        gather(DistillRecipe(recordings=True), settings, ["one", "other"], Counter())


def test_a_correction_replaces_a_recording_and_a_keys_is_taken_only_on_request(settings):
    recorded = [
        chat(prompt(text, to), "remote", version=1, task="translation", source="en", target=to)
        for text, to in [("Hello", "de"), ("Thanks", "de"), ("Yes", "fr")]
    ]
    write_log(recording.recordings_folder(settings) / "translation-2027-01-01.jsonl", recorded)
    with closing(Memory(settings)) as memory:
        memory.remember("en", "de", "Hello\nBye", "Hallo\nTschüss")
        memory.remember("en", "de", "Thanks", "Danke", owner="key")

    def gathered(**options):
        recipe = DistillRecipe(recordings=True, source="EN-us", target="de", **options)
        return {
            e.messages[0].content: e.reply for e in gather(recipe, settings, ["key"], Counter())
        }

    assert gathered() == {"Hello": "Hallo", "Bye": "Tschüss", "Thanks": "remote"}
    assert gathered(all_keys=True) == gathered() | {"Thanks": "Danke"}


def test_a_held_out_question_is_never_trained_on_in_another_spelling():
    spellings = ["Question {}", "question {}?", "QUESTION, {}!"]
    examples = [
        Example((Message("user", s.format(n)),), str(n)) for n in range(50) for s in spellings
    ]
    train, test = split(examples)
    assert (len(train), len(test)) == (120, 30)
    assert not {example.reply for example in train} & {example.reply for example in test}
    assert set(split(examples[::-1])[1]) == set(test)
