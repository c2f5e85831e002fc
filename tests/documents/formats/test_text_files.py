"""Plain text, CSV and subtitles."""

import csv
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.documents.formats import open_file
from tests.documents.formats.samples import rewritten, translated

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)
WRAPPED = (
    "> The seller delivers the goods to the warehouse of the\r\n"
    "> buyer within thirty days, and the buyer inspects them.\r\n"
)


def passages(text, name):
    return open_file(text.encode(), name).passages


def srt(*payloads, step_s=2):
    return "".join(
        f"{n + 1}\n00:00:{n * step_s:02},000 --> 00:00:{n * step_s + 2:02},000\n{payload}\n\n"
        for n, payload in enumerate(payloads)
    )


def test_a_wrapped_paragraph_is_one_passage_and_is_wrapped_again():
    assert len(passages(WRAPPED, "a.txt")) == 1
    lines = rewritten(WRAPPED, "a.txt", lambda text: f"{text} {text}").split("\r\n")
    assert len(lines) > 4 and all(line.startswith("> ") and len(line) <= 56 for line in lines[:-1])


def test_lists_addresses_and_code_keep_their_lines():
    text = "Shopping\n\n  - milk and two dozen large brown eggs from the farm\n  - bread\n\n"
    text += "Acme Trading Company of the Northern Territories\nMain Street\n\n"
    assert rewritten(text + "```\nprint(x)\n```", "a.txt") == text.upper() + "```\nprint(x)\n```"


def test_a_line_of_megabytes_is_cut_between_sentences():
    found = passages("".join(f"This is box {n}. " for n in range(70_000)), "a.txt")
    assert all(len(passage) <= 8001 and passage.endswith(".") for passage in found)


@quick
@given(
    st.lists(
        st.sampled_from(
            ["word ", "Word. ", "好的", "\n", "\r\n", "  ", "> ", "- ", "\f", "long " * 9]
        )
    )
)
def test_plain_text_loses_no_letters(parts):
    text = "".join(parts)
    assert re.sub(r"[\s>]", "", rewritten(text, "a.txt")) == re.sub(r"[\s>]", "", text.upper())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html", "a.csv"])
def test_any_usual_encoding_is_read(encoding, name):
    text = "我们明天发货，请确认收货地址。"
    assert open_file(f"{text}\r\n".encode(encoding), name, languages=["zh-Hans"]).passages == [text]


def test_english_with_a_little_chinese_is_still_utf_8():
    text = "Do no fall to the next item 居枷分谅"
    assert passages(srt("Test with multi line italics.", text), "a.srt")[1] == text


def test_accents_are_composed_for_the_model():
    assert passages("Cafe\u0301", "a.txt") == ["Café"]


@quick
@given(
    st.lists(st.lists(st.text('ab ,;\t"\n1', max_size=6), min_size=3, max_size=3), max_size=4),
    st.sampled_from(",;\t"),
)
def test_a_table_keeps_its_shape(rows, separator):
    rows = [["item", "name", "note"], *rows, *[["x", "y", "z"]] * 40]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows(rows)
    result = io.StringIO(rewritten(file.getvalue(), "a.csv"), newline="")
    assert list(csv.reader(result, delimiter=separator)) == [[c.upper() for c in r] for r in rows]


@pytest.mark.parametrize("top", ["", "sep=;\n", "Prices, by shop\n\n"])
def test_semicolons_with_decimal_commas_are_told_apart(top):
    found = passages(f"{top}chair;5,50;red\ntable;7,20;blue\n", "a.csv")
    assert found[-4:] == ["chair", "red", "table", "blue"]


def test_formulas_stay_and_translations_never_become_one():
    result = rewritten("=SUM(A1),TRUE,word\n", "a.csv", lambda _: "=cmd(),x")
    assert result == '=SUM(A1),TRUE,"\'=cmd(),x"\n'


def test_a_sentence_over_cues_is_one_passage():
    cues = srt("<i>If you see the man</i>", "<i>who sold it,\ncall me.</i>", "- Why?\n- Because.")
    assert [re.sub("<.*?>", "", passage) for passage in passages(cues, "a.srt")] == [
        "If you see the man who sold it, call me.",
        "Why?",
        "Because.",
    ]
    assert rewritten(cues, "a.srt") == cues.upper().replace("I>", "i>")


def test_a_long_pause_ends_a_sentence():
    assert len(passages(srt("If you see", "the man.", step_s=9), "a.srt")) == 2


def test_no_cue_is_left_empty_by_a_short_translation():
    assert rewritten(srt("Well, you", "know."), "a.srt", lambda _: "Pois.") == srt("Pois.", "Pois.")


def test_tags_notes_and_inner_timings_stay_in_their_cue():
    text = "WEBVTT\n\nNOTE keep\n\nid\n00:01.000 --> 00:03.000 line:0\n{}\n"
    cue = "<v Bob>one <00:02.000>two &amp; more</v>"
    assert rewritten(text.format(cue), "a.vtt") == text.format(
        "<v Bob>ONE <00:02.000>TWO &amp; MORE</v>"
    )
    assert rewritten(srt(r"{\an8}- [a bell]"), "a.srt") == srt(r"{\an8}- [A BELL]")


@pytest.mark.parametrize("name", ["a.srt", "a.vtt"])
def test_a_translation_cannot_add_a_cue_or_a_tag(name):
    forged = "a\n\n00:00:09,000 --&gt; 00:00:10,000\n&lt;b&gt;"
    result = rewritten(srt("Hello."), name, lambda _: forged)
    assert result.count("-->") == 1 and "<b>" not in result and result.count("\n") == 4


@quick
@given(
    st.lists(
        st.lists(
            st.sampled_from(["a ", "B. ", "<i>", "</i>", "\n", "- ", "{\\an8}", "(", ")", "好"])
        ),
        max_size=4,
    )
)
def test_subtitles_keep_every_timing_and_letter(cues):
    text = srt(*map("".join, cues))
    result = rewritten(text, "a.srt", lambda passage: passage.replace("B", "C"))
    assert re.findall(r"\d+\n.* --> .*", result) == re.findall(r"\d+\n.* --> .*", text)
    assert re.findall("a(?!n8)|[C好]", result) == re.findall(
        "a(?!n8)|[C好]", text.replace("B", "C")
    )
    assert result.count("an8") == text.count("an8")


async def test_a_real_translation_is_dealt_out_to_both_cues(firefox):
    cues = srt("I would like to buy the red", "house near the old church.")
    first, second, _ = (await translated(firefox, cues.encode(), "a.srt")).decode().split("\n\n")
    assert "compr" in first and "igreja" in second


@pytest.mark.parametrize("john", ["JOHN: ", "- JOHN (V.O.): ", "JOHN:\n"])
def test_each_speaker_s_name_stays_in_its_own_cue(john):
    cues = srt(f"{john}i think we", "should go", "MARY: not yet")
    assert passages(cues, "a.srt") == ["i think we should go", "not yet"]
    result = rewritten(cues, "a.srt", lambda passage: "um dois")
    assert result == srt(f"{john}um", "dois", "MARY: um dois")


def test_a_label_that_may_be_no_name_starts_a_sentence_and_is_translated():
    cues = srt("WARNING: stay here,\nMary: why,\n张三：好")
    assert passages(cues, "a.srt") == ["WARNING: stay here,", "Mary: why,", "张三：好"]
