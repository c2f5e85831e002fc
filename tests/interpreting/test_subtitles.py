from itertools import pairwise

import pysubs2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.interpreting.cues import Cue, CueStyle, cues
from quickturn.interpreting.subtitles import to_srt, to_vtt
from quickturn.models.recogniser import spread
from quickturn.stt.transcriber import TranscriptSegment, split_into_sentences
from quickturn.text.lines import display_width

LONG = (
    "When the parcel reaches the border, the customs office opens it, "
    "checks the invoice against the goods and then sends it on to you."
)
CHINESE = "包裹到达边境以后，海关会把它打开，核对发票和货物，然后再把它寄给您。"

texts = st.lists(
    st.sampled_from(["a", "word", "longish,", "ends.", "包裹", "。", "<b>"]),
    min_size=1,
    max_size=60,
).map(" ".join)


def sentences(text, length_s):
    return split_into_sentences(spread(text, 0, length_s), "en")


def test_sentences_end_at_full_stops_but_not_after_titles_or_in_numbers():
    found = sentences('Dr. Lee paid $29.50 to Mr. Wu. "Really?" Yes! 好的。再见', 9)
    expected = ["Dr. Lee paid $29.50 to Mr. Wu.", '"Really?"', "Yes!", "好的。", "再见"]
    assert [segment.text for segment in found] == expected


def test_a_long_sentence_is_cut_after_its_clauses():
    first, second = cues(sentences(LONG, 9))
    assert first.lines == ("When the parcel reaches the border,", "the customs office opens it,")
    assert (first.end_s, second.end_s) == pytest.approx((second.start_s, 9), abs=0.1)


def test_two_languages_take_a_line_each():
    made = cues(sentences(LONG, 9), [CHINESE])
    assert " ".join(cue.lines[0] for cue in made) == LONG
    assert "".join(cue.lines[1] for cue in made) == CHINESE
    assert not any(cue.lines[1][0] in "，。" for cue in made)


def test_a_sentence_with_no_translation_keeps_its_own_words():
    spoken = [TranscriptSegment(0, 1, "Hello."), TranscriptSegment(2, 3, "Danke.")]
    made = cues(spoken, ["Hallo.", ""], original=False)
    assert [cue.lines for cue in made] == [("Hallo.",), ("Danke.",)]


def test_a_brief_cue_stays_to_be_read_unless_the_next_is_due():
    made = cues([TranscriptSegment(0, 0.2, "Yes."), TranscriptSegment(0.5, 0.7, "No.")])
    assert [(cue.start_s, cue.end_s) for cue in made] == [(0, 0.5), (0.5, 1.5)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(texts, st.none() | texts, st.floats(1, 40))
def test_cues_hold_every_character_in_order_and_never_overlap(text, translation, length_s):
    made = cues([TranscriptSegment(0, length_s, text)], translation and [translation])
    shown = "".join(cue.lines[0] if translation else "".join(cue.lines) for cue in made)
    assert shown.replace(" ", "") == text.replace(" ", "")
    assert all(cue.start_s < cue.end_s and 0 < len(cue.lines) <= 2 for cue in made)
    assert all(one.end_s <= other.start_s for one, other in pairwise(made))
    if not translation and "。 。" not in text:
        assert all(
            display_width(line) <= CueStyle().line_length for cue in made for line in cue.lines
        )


@pytest.mark.parametrize(("write", "format"), [(to_srt, "srt"), (to_vtt, "vtt")])
def test_another_reader_gets_the_times_and_takes_nothing_for_markup(write, format):
    cue = Cue(3661.25, 3662.5, ("<i>1 --> 2", "第二行"))
    [event] = pysubs2.SSAFile.from_string(write([cue]), format)
    assert (event.start, event.end) == (3_661_250, 3_662_500)
    assert event.plaintext.endswith("2\n第二行")
    assert "<i>" not in write([cue]) and write([cue]).count("-->") == 1
