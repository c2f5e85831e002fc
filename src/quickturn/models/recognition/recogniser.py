"""What a speech recogniser looks like to the rest of the engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from quickturn.audio.samples import Samples
from quickturn.models.graphs.sessions import Tensor
from quickturn.models.recognition.words import TimedWord
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Steps
from quickturn.text.languages import spoken_code


@dataclass(frozen=True)
class Hypothesis:
    text: str
    language: str
    tokens: tuple[int, ...] = ()
    words: tuple[TimedWord, ...] = ()  # timed from the clip's start; none if they were not timed
    language_probability: float = 1.0
    log_probability: float = 0.0  # the mean over its tokens
    state: object = field(default=None, compare=False, repr=False)  # see `Hints.growing`
    doubtful: bool = False  # it looped or is unlikely
    summary: Tensor | None = field(default=None, compare=False, repr=False)  # of the clip's end


@dataclass(frozen=True)
class Hints:
    """What is known about a clip. A recogniser may ignore all of it but `languages`."""

    languages: Sequence[str] = ()  # it is in one of these or, if there are none, in any
    prompt: str = ""  # words to expect
    likely_language: str = ""  # that of the speech before it
    settled: Sequence[TimedWord] = ()  # the words that it is known to begin with
    draft: Hypothesis | None = None  # a guess, which changes only how soon the result comes
    final: bool = True  # a doubtful result is worth a second attempt
    voiced: bool = False  # the detector is sure that it is speech, so its words are kept
    timed: bool = False  # its words are wanted, with their times
    growing: bool = False  # it will be heard again, longer, with this result's state in the draft
    summarised: bool = False  # a vector of the model's state is wanted, for the end-of-turn model
    to_english: bool = False  # only for a recogniser that `translates`


NO_HINTS = Hints()


class Recogniser(Protocol):
    languages: tuple[str, ...]
    translates: bool = False
    fingerprint: str = ""  # tells its weights from others', if it gives summaries

    def recognise(self, samples: Samples, hints: Hints = NO_HINTS) -> Steps[Hypothesis]:
        """Up to 30 s of speech."""

    def recognise_all(self, clips: Sequence[Samples], hints: Hints) -> Steps[list[Hypothesis]]:
        """Several clips, which some recognisers get through sooner together."""
        heard = []
        for clip in clips:
            heard.append((yield from self.recognise(clip, hints)))
        return heard

    def on_one_thread(self) -> "Recogniser | None":
        """A copy that several threads may use at once, if there can be one. It may load here."""
        return None


def language_code(tag: str, recogniser: Recogniser) -> str:
    code = spoken_code(tag)
    if code not in recogniser.languages:
        known = ", ".join(sorted(recogniser.languages))
        raise InputError(f"The recogniser does not know the language {tag[:20]!r}. It has {known}.")
    return code
