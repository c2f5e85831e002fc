from dataclasses import replace
from itertools import pairwise

import pysubs2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.engine import Engine
from quickturn.interpreting.cues import Cue, CueStyle, cues
from quickturn.interpreting.directions import Directions
from quickturn.interpreting.options import InterpreterOptions
from quickturn.interpreting.subtitles import Subtitles, to_srt, to_vtt
from quickturn.models.recogniser import spread
from quickturn.runtime.errors import InputError
from quickturn.stt.transcriber import TranscriptSegment, split_into_sentences
from quickturn.text.lines import display_width
from tests.support import MODELS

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


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(texts, texts, st.floats(0, 9), st.floats(0, 2)), max_size=4))
def test_translated_cues_keep_their_order_and_stay_near_their_speech(said):
    spoken = []
    start_s = 0
    for text, _, length_s, pause_s in said:
        spoken.append(TranscriptSegment(start_s, start_s + length_s + 0.1, text))
        start_s = spoken[-1].end_s + pause_s
    translations = [translation for _, translation, *_ in said]
    made = cues(spoken, translations)
    shown = "".join(cue.lines[1] for cue in made)
    assert shown.replace(" ", "") == "".join(translations).replace(" ", "")
    assert all(0 <= cue.start_s < min(cue.end_s, start_s + 0.501) for cue in made)
    assert all(one.end_s <= other.start_s + 0.001 for one, other in pairwise(made))


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize("length", [20, 32, 70])
def test_lines_fill_the_length_that_is_asked_for(length, both):
    text = Subtitles(sentences(LONG, 7), [CHINESE]).text(both=both, line_length=length)
    cues = pysubs2.SSAFile.from_string(text, "srt")
    widest = max(display_width(line) for cue in cues for line in cue.plaintext.splitlines())
    assert length / 2 < widest <= length


def test_a_slower_reader_has_longer():
    spoken = [TranscriptSegment(0, 1, "Twenty columns wide.")]
    assert cues(spoken, style=CueStyle(reading_speed=5))[0].end_s == 4


@pytest.mark.parametrize(
    "style", [{"line_length": 0}, {"reading_speed": 0}, {"reading_speed": float("nan")}]
)
def test_an_impossible_style_is_refused_by_name(style):
    with pytest.raises(InputError, match=next(iter(style))):
        Subtitles([], []).text(**style)


def test_a_long_translation_borrows_time_from_its_neighbours():
    spoken = [
        TranscriptSegment(*said) for said in [(0, 2, "Oh."), (2, 3.3, "Mind it."), (3.3, 6, "So.")]
    ]
    made = cues(spoken, ["Oh.", "Bitte achten Sie auf die Stufe dort.", "Also."])
    assert len(made[1].lines[1]) / (made[1].end_s - made[1].start_s) <= 17.01
    assert made[1].start_s >= 1.5 and made[1].end_s <= 3.8


def test_names_and_numbers_keep_two_languages_in_step():
    said = "Well as I was going to say to you Helsinki has 650 parks and Tampere has few"
    translation = "Also Helsinki hat 650 wunderschöne Parkanlagen und Tampere hat nur sehr wenige"
    for cue in cues(sentences(said, 6), [translation]):
        for word in "Helsinki", "650", "Tampere":
            assert (word in cue.lines[0]) == (word in cue.lines[1])


async def test_the_translators_alignment_keeps_two_languages_in_step(firefox_pair):
    said = "My brother bought bread and cheese at the market before the rain started to fall on us."
    translation = "O meu irmão comprou pão e queijo no mercado antes de a chuva cair."
    with Engine(asr=MODELS["asr"], translator=str(firefox_pair)) as engine:
        options = InterpreterOptions("pt", "en")
        directions = await Directions.open(engine.models, engine.translation, options)
        links = await directions.align("en", said, translation)
    known = {"bread": "pão", "cheese": "queijo", "market": "mercado", "rain": "chuva"}

    def parted(links):
        styles = (CueStyle(line_length) for line_length in range(24, 60, 4))
        cut = (cues(sentences(said, 6), [translation], style=s, links=links) for s in styles)
        lines = [cue.lines for made in cut for cue in made]
        return sum(w in above and known[w] not in below for above, below in lines for w in known)

    assert parted([links]) < parted([]) / 2


def test_speakers_have_cues_of_their_own_and_do_not_cut_each_other_short():
    [long] = sentences("I would like to book a table for two.", 4)
    spoken = [replace(long, speaker="A"), TranscriptSegment(1, 1.4, "Yes.", speaker="B")]
    spoken.append(TranscriptSegment(4.1, 5.5, "When", speaker="B"))
    made = cues(spoken)
    assert [(cue.speaker, cue.start_s, cue.end_s) for cue in made[1:]] == [
        ("B", 1, 2),
        ("B", 4.1, 5.5),
    ]
    assert made[0].end_s > 3.8
    assert "\nB: Yes.\n" in to_srt(made) and "\n<v B>Yes.\n" in to_vtt(made)
