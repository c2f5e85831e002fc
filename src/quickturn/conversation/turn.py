"""One turn of the user's speech, recognised while it is still being spoken."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from quickturn.audio.samples import Samples
from quickturn.conversation.history import new_id
from quickturn.conversation.interruption import spoken_characters
from quickturn.models.silero import FRAME_MS
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import Trace
from quickturn.stt.speech_frames import SPEECH_PROBABILITY
from quickturn.stt.transcriber import Transcriber, Transcript, TurnEnding

PARTIAL_FRAMES = 9  # of new speech between partial transcripts


@dataclass(frozen=True)
class FirstPart:
    """What a turn held when it was cut off."""

    text: str
    frames: int


class Turn:
    """A turn's audio, and the drafts of its transcript."""

    def __init__(
        self, transcriber: Transcriber, on_words: Callable[["Turn", Transcript], None]
    ) -> None:
        self.id = new_id("item")
        self.transcriber = transcriber
        self.trace = Trace()
        self.text = ""  # as last recognised
        self.first_part: FirstPart | None = None  # if it is the last turn going on
        self.replaces: list[str] = []  # the items of that turn and its reply
        self.holds_reply = False  # a reply is paused until its words are known
        self.voice_end_s = time.monotonic()
        self._on_words = on_words
        self._new_speech_frames = 0
        self._paused_at: int | None = None  # the revision: how many frames the words are in
        self._corrected: Transcript | None = None  # by a check later in this pause
        self._gate: DraftGate[asyncio.Task[Transcript]] = DraftGate()
        self._recognition: asyncio.Task[Transcript] | None = None
        self._grown = asyncio.Event()

    @property
    def paused(self) -> bool:
        return self._paused_at is not None

    @property
    def adds_to_first_part(self) -> bool:
        """Whether the caller has said anything since the cut-off, be it a letter or an "um"."""
        assert self.first_part
        is_longer = len(spoken_characters(self.text)) > len(spoken_characters(self.first_part.text))
        return is_longer or self.transcriber.is_voiced_since(self.first_part.frames)

    def add(self, frame: Samples, probability: float) -> None:
        self.transcriber.add(frame, probability)
        self._grown.set()
        if self._paused_at is not None:
            return
        self._new_speech_frames += probability >= SPEECH_PROBABILITY
        due = self._new_speech_frames >= PARTIAL_FRAMES
        overlong = self.transcriber.open_frames > self.transcriber.window_frames
        if (due or overlong) and (self._recognition is None or self._recognition.done()):
            self._draft(self.transcriber.frames)

    def pause(self) -> asyncio.Task[Transcript]:
        """The words so far may be all there is, so they are wanted at once."""
        if self._paused_at is None:
            self._paused_at = self.transcriber.frames
            self.voice_end_s = time.monotonic() - FRAME_MS / 1000
            self._gate.drop()  # a partial transcript does not get the care of a final one
        return self._draft(self._paused_at)

    def resume(self) -> None:
        """The pause's transcript goes on, at leisure, as a partial one."""
        self._paused_at = self._corrected = None

    def drop(self) -> None:
        self._gate.drop()

    async def transcript(self) -> Transcript:
        """The final transcript, if the turn ends here."""
        return self._corrected or await self.pause()

    async def silence(self, silence_ms: int) -> int:
        """Wait until the pause is this long in audio time, and return the frame that it reached."""
        assert self._paused_at is not None
        end = self._paused_at - 1 + silence_ms // FRAME_MS
        while self.transcriber.frames < end:
            self._grown.clear()
            await self._grown.wait()
        return end

    async def check(self, end: int) -> TurnEnding:
        """Hear the turn again, with its pause up to the frame `end`."""
        self.trace.adopt()
        with self.trace.span("turn_check"):
            return await self.transcriber.ending(Urgency.TURN, end)

    def correct(self, ending: TurnEnding) -> bool:
        """Take a check's words if they differ. It heard the last word whole, unlike the draft."""
        text = ending.transcript.text
        if ending.doubtful or spoken_characters(text) == spoken_characters(self.text):
            return False
        self._corrected = ending.transcript
        self.text = text
        return True

    async def catch_up(self) -> None:
        """Hold back a sender who is far ahead of recognition."""
        behind = self.transcriber.open_frames > 4 * self.transcriber.window_frames
        if behind and self._recognition:
            await asyncio.wait([self._recognition])

    def _draft(self, revision: int) -> asyncio.Task[Transcript]:
        self._new_speech_frames = 0
        self._recognition = self._gate.hold(
            revision, lambda: asyncio.create_task(self._recognise())
        )
        return self._recognition

    async def _recognise(self) -> Transcript:
        self.trace.adopt()
        with self.trace.span("recognition"):
            final = self._paused_at is not None
            transcript = await self.transcriber.transcript(self._urgency, final=final)
        self.text = transcript.text
        self._on_words(self, transcript)
        return transcript

    def _urgency(self) -> Urgency:
        return Urgency.TURN if self.paused or self.holds_reply else Urgency.AHEAD
