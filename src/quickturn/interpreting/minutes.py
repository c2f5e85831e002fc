"""What a live interpreter heard and wrote, kept to be saved as subtitles."""

from itertools import groupby, pairwise

from quickturn.interpreting.events import Event, Phrase
from quickturn.interpreting.subtitling import Subtitles
from quickturn.models.recognition.words import TimedWord, text_of
from quickturn.stt.captions import Caption
from quickturn.stt.transcriber import TranscriptSegment, attach_punctuation, split_into_sentences


class Minutes:
    def __init__(self) -> None:
        self._heard: list[tuple[str, TimedWord]] = []
        self._translated: list[tuple[tuple[TimedWord, ...], str]] = []
        self._translation = ""

    def add(self, event: Event) -> None:
        if isinstance(event, Caption):
            self._heard += ((event.language, word) for word in event.committed)
        elif isinstance(event, Phrase):
            self._translation += event.text
            if event.sentence_ended:
                self._translated.append((event.source, self._translation.strip()))
                self._translation = ""

    def subtitles(self) -> Subtitles:
        sentence_of = {id(w): n for n, (words, _) in enumerate(self._translated) for w in words}
        rows: list[tuple[TranscriptSegment, str]] = []
        for (_, before), (_, word) in pairwise(self._heard):
            if word.is_punctuation and id(before) in sentence_of:  # it may come after the end
                sentence_of[id(word)] = sentence_of[id(before)]
        runs = groupby(self._heard, lambda heard: (heard[0], sentence_of.get(id(heard[1]))))
        for (language, index), run in runs:
            words = tuple(attach_punctuation([word for _, word in run]))
            if index is None:
                rows += ((segment, "") for segment in split_into_sentences(words, language))
            else:
                text = text_of(words).strip()
                segment = TranscriptSegment(
                    words[0].start_s, words[-1].end_s, text, language, words
                )
                rows.append((segment, self._translated[index][1]))
        return Subtitles([segment for segment, _ in rows], [text for _, text in rows])
