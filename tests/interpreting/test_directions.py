from contextlib import closing

import pytest

from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.interpreting.directions import DirectSpeechTranslator
from quickturn.interpreting.segmenter import SourceSegment
from quickturn.models.recogniser import Hints, Hypothesis, Recogniser, spread, text_of
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.translation.live import CommitPolicy

PAUSED = SourceSegment("Er kam spät", ".", "de", 0, 1, False)
WHOLE = SourceSegment("Er kam spät und ging früh.", "", "de", 0, 3, True)


class Answering(Recogniser):
    def __init__(self, *answers):
        self._answers, self.asked = list(answers), []

    def recognise(self, samples, hints):
        yield
        self.asked.append((text_of(hints.settled).strip(), len(samples) / LISTENING_RATE))
        return Hypothesis("", "de", words=hints.settled + spread(self._answers.pop(0), 0, 1))


@pytest.fixture
def scheduler():
    with closing(Scheduler()) as scheduler:
        yield scheduler


async def across_a_pause(recogniser, scheduler, whole=WHOLE, paused=PAUSED):
    translator = DirectSpeechTranslator(recogniser, scheduler, Hints(("de",)))
    draft = await translator.draft(paused, [silence(LISTENING_RATE)])
    translator.commit(count := CommitPolicy().commit_in_pause(draft))
    rest = await translator.finish(whole, [silence(3 * LISTENING_RATE)], Urgency.TURN)
    return "".join(draft.words[:count]), rest


async def test_a_sentence_goes_on_after_a_pause_without_its_full_stop(scheduler):
    recogniser = Answering("He came late.", "and left early.")
    assert await across_a_pause(recogniser, scheduler) == ("He came late", " and left early.")
    assert recogniser.asked[-1] == ("He came late", 3)


async def test_speech_that_is_ignored_after_a_pause_is_heard_again_alone(scheduler):
    recogniser = Answering("He came late.", ".", "And left early.")
    assert (await across_a_pause(recogniser, scheduler))[1].strip() == ". And left early."
    assert recogniser.asked[-1] == ("", 2)


@pytest.mark.parametrize(
    ("before", "whole", "language"),
    [("Er kam spät", "Er kam spät, leider.", "de"), ("他来了", "他来了吗？", "zh")],
)
async def test_one_word_or_character_after_a_pause_is_not_lost(scheduler, before, whole, language):
    segments = (
        SourceSegment(whole, "", language, 0, 3, True),
        SourceSegment(before, ".", language, 0, 1, False),
    )
    _, rest = await across_a_pause(Answering("He came.", ".", "More."), scheduler, *segments)
    assert rest.strip() == ". More."


async def test_a_sentence_that_ended_at_the_pause_gets_only_its_full_stop(scheduler):
    ended = SourceSegment("Er kam spät.", "", "de", 0, 2, True)
    said = await across_a_pause(Answering("He came late."), scheduler, ended)
    assert said == ("He came late", ".")
