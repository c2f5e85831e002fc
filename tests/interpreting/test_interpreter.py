import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, WORD_LEAD_S, RecentAudio, silence
from quickturn.interpreting.directions import Directions
from quickturn.interpreting.events import Failed, Phrase, Spoken
from quickturn.interpreting.interpreter import PhraseTranslator
from quickturn.interpreting.options import InterpreterOptions
from quickturn.interpreting.segmenter import CaptionSegmenter
from quickturn.interpreting.subtitles import LiveTranscript
from quickturn.interpreting.voice_over import GIVE_UP_S, OwnVoiceFilter, VoiceOver
from quickturn.models.recogniser import spread
from quickturn.runtime.errors import InputError
from quickturn.stt.captions import Caption
from quickturn.text.sentences import folded_words
from quickturn.translation.memory.entries import Entry
from tests.support import SHARED_DATA, needs_shared
from tests.translation.scripted import Scripted, service_over

GERMAN = SHARED_DATA / "speech-x-en" / "fleurs-de-001.flac"


def caption(text, start_s=0.0, tentative="", language="en", ended=False):
    words = spread(text, start_s, start_s + 1) if text else ()
    return Caption(words, tentative, language, ended, start_s + 1.2)


def finals(*captions):
    segmenter = CaptionSegmenter()
    return [s.settled for each in captions for s in segmenter.add(each) if s.final]


def text_of(events, kind):
    return "".join(event.text for event in events if isinstance(event, kind))


class Once(Scripted):
    continues = False


def translated(engine, models, options, captions):
    async def run():
        service = service_over(models)
        translator = PhraseTranslator(await Directions.open(engine.models, service, options))
        for each in captions:
            await translator.add(each)
        translator.finish()
        return [event async for event in translator.phrases()]

    return asyncio.run(run())


def test_a_full_stop_in_a_pause_ends_the_sentence_at_once():
    assert finals(caption("It is here.")) == ["It is here."]
    assert finals(caption("Ask Dr.")) == []


def test_a_pause_after_a_clause_leaves_the_sentence_open():
    [segment] = CaptionSegmenter().add(caption("It was Jerry", tentative="."))
    assert segment.paused and not segment.final


@pytest.mark.parametrize(
    ("text", "tentative", "language", "paused"),
    [
        ("这件外套有大一点的", "", "zh", True),
        ("这件外套有大一点", "的", "zh", False),
        ("it was jerry", "", "en", True),
        ("It was the", "", "en", False),
    ],
)
def test_a_pause_ends_a_clause_where_no_marks_are_written(text, tentative, language, paused):
    [segment] = CaptionSegmenter().add(caption(text, tentative=tentative, language=language))
    assert (segment.paused, segment.final) == (paused, False)


def test_a_short_hesitation_does_not_split_a_sentence():
    first = caption("I would like", ended=True)
    assert finals(first, caption("a room.", 1.8)) == ["I would like a room."]
    assert finals(first, caption("Never mind.", 5)) == ["I would like", "Never mind."]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "yes", "It is.", "Dr.", "one, two;", "好。", "1,500"]),
            st.sampled_from(["", " and", "."]),
            st.sampled_from(["en", "zh"]),
            st.booleans(),
        )
    )
)
def test_every_committed_word_is_in_exactly_one_sentence(steps):
    captions = [caption(text, 2 * n, *rest) for n, (text, *rest) in enumerate(steps)]
    segmenter = CaptionSegmenter()
    said = [*(s for each in captions for s in segmenter.add(each)), *segmenter.close()]
    assert [w for s in said for w in s.words] == [w for c in captions for w in c.committed]


def test_two_people_are_each_translated_into_the_others_language(engine):
    models = {("en", "zh"): Once(lambda _: "多少钱？"), ("zh", "en"): Once(lambda _: "Ten yuan.")}
    heard = [caption("How much?"), caption("十块。", 3, language="zh"), caption("How much?", 6)]
    events = translated(engine, models, InterpreterOptions("en", "zh", two_way=True), heard)
    assert [(e.language, e.text) for e in events] == [
        ("zh-Hans", "多少钱？"),
        ("en", " Ten yuan."),
        ("zh-Hans", " 多少钱？"),
    ]


def test_a_language_without_a_model_is_reported_once_and_the_rest_goes_on(engine):
    heard = [caption("Oui.", language="fr"), caption("Non.", 2, language="fr"), caption("Yes.", 4)]
    events = translated(
        engine, {("en", "de"): Once(lambda _: "Ja.")}, InterpreterOptions("de"), heard
    )
    assert [type(event) for event in events] == [Failed, Phrase]
    assert "French" in str(events[0].error)


def test_live_subtitles_keep_speech_that_was_not_translated(engine):
    heard = [caption("Yes."), caption("Danke.", 2, language="de")]
    transcript = LiveTranscript()
    for event in (
        *heard,
        *translated(engine, {("en", "de"): Once(lambda _: "Ja.")}, InterpreterOptions("de"), heard),
    ):
        transcript.add(event)
    lines = transcript.subtitles().text(both=True).splitlines()
    assert [line for line in lines if line.endswith(".")] == ["Yes.", "Ja.", "Danke."]


def test_our_own_words_are_dropped_only_while_they_are_played():
    own = OwnVoiceFilter()
    own.begin("The parcel leaves on Monday.", "en", 10).end_s = 12
    assert own.remove(caption("the parcel leaves Monday.", 10.3, ended=True)).text == ""
    assert own.remove(caption("Wait, that is too late!", 11, ended=True)).text
    assert own.remove(caption("The parcel leaves on Monday?", 14, ended=True)).text


def test_speech_gets_faster_when_behind_and_is_left_out_when_far_behind(engine):
    async def durations_s():
        voice_over, found = VoiceOver(engine.models, LISTENING_RATE), []
        for _ in range(12):
            text = "Your parcel leaves the warehouse on Monday morning."
            voice_over.say(Phrase(text, "", "en", True, 0))
        voice_over.finish()
        async for _ in voice_over.audio():
            found = [said.end_s - said.start_s for said in voice_over.own_voice._played]
        return found

    spoken_s = asyncio.run(durations_s())
    assert spoken_s[-1] < 0.92 * spoken_s[0]
    assert GIVE_UP_S < sum(spoken_s) < GIVE_UP_S + spoken_s[0]


async def test_a_held_voice_waits_for_the_speaker_to_stop(engine):
    voice_over = VoiceOver(engine.models, LISTENING_RATE)
    voice_over.hold(True)
    voice_over.say(Phrase("Hello.", "", "en", True, 0))
    first = asyncio.ensure_future(anext(voice_over.audio()))
    await asyncio.wait([first], timeout=0.3)
    assert not first.done()
    voice_over.hold(False)
    assert len((await first).samples)


def test_a_tape_keeps_only_its_length():
    tape, samples = RecentAudio(3), np.arange(10 * LISTENING_RATE, dtype=np.float32)
    for block in np.split(samples, 20):
        tape.add(block)
    assert np.array_equal(np.concatenate(tape.around(8 + WORD_LEAD_S, 9)), samples[128_000:144_000])
    assert tape.around(1, 2) == []


def test_glossary_terms_are_listened_for(engine):
    memory = engine.translation.memory
    entries = [Entry("en", "de", "Zephyrix", "Zephyrix"), Entry("fr", "de", "colis", "Paket")]
    terms = memory.create_glossary("heard", entries)
    try:
        options = InterpreterOptions(source="en", glossary="heard")
        directions = asyncio.run(Directions.open(engine.models, engine.translation, options))
    finally:
        memory.delete_glossary(terms.id)
    assert directions.recognition.hot_words == ("Zephyrix",)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"to": "xx-nope"}, "not a language code"),
        ({"to": "de", "two_way": True}, "two different languages"),
        ({"to": "de", "wait_k": 0}, "wait_k"),
        ({"to": "de", "sample_rate": 0}, "sample_rate"),
        ({"among": ["en", "klingon"]}, "does not know the language"),
        ({"to": "de", "glossary": "none such"}, "no glossary"),
    ],
)
def test_bad_options_are_refused_before_any_audio(engine, options, cause):
    with pytest.raises(InputError, match=cause):
        list(engine.interpret(silence(100), **options))


@pytest.mark.parametrize("block", [np.zeros(160, np.int16), np.zeros((160, 2)), bytes(320)])
def test_blocks_that_are_not_float_samples_are_refused(engine, block):
    with pytest.raises(InputError, match="one channel of floats"):
        list(engine.interpret([block]))


def test_one_string_of_hot_words_is_not_taken_for_letters(engine):
    options = InterpreterOptions(hot_words="Shenzhen, SKU-77", among="auto").resolve(
        engine.settings
    )
    assert (options.hot_words, options.languages) == (("Shenzhen", "SKU-77"), ())


def test_a_recording_is_captioned_through_the_blocking_api(engine, say):
    events = engine.interpret(np.concatenate([silence(4800), say("The house is near the beach.")]))
    assert "beach" in text_of(events, Caption).lower()


@needs_shared
async def test_speech_is_interpreted_by_ear_and_its_echo_is_not_heard(engine):
    options = {"to": "en", "path": "speech", "sample_rate": LISTENING_RATE}
    events, spoke = [], asyncio.Event()
    room = [silence(LISTENING_RATE // 8)]  # what is on its way back to the microphone

    async with asyncio.timeout(120), engine.interpreter(**options) as interpreter:

        async def listen():
            async for event in interpreter.events():
                events.append(event)
                if isinstance(event, Spoken):
                    room.append(event.samples * np.float32(0.3))
                    spoke.set()

        listening = asyncio.create_task(listen())
        await interpreter.hear(np.concatenate([*read_audio(GERMAN), silence(2 * LISTENING_RATE)]))
        await spoke.wait()
        while room:
            await interpreter.hear(room.pop(0))
            await asyncio.sleep(0.02)
        interpreter.finish()
        await listening

    english = {"he", "it", "the", "a", "even", "everything", "big", "water", "dinosaur", "what"}
    assert len(english & set(folded_words(text_of(events, Phrase)))) >= 2
    assert len(english & set(folded_words(text_of(events, Caption)))) <= 2
