"""One turn of the user's speech, recognised while it is still being spoken."""

import asyncio
import time
from collections.abc import Callable

from quickturn.audio.samples import Samples
from quickturn.conversation.history import new_id
from quickturn.interpreting.speech_frames import SPEECH_PROBABILITY
from quickturn.interpreting.transcription import Transcriber, Transcript
from quickturn.models.recognition.silero import FRAME_MS
from quickturn.runtime.drafts import Gate
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import Trace

PARTIAL_FRAMES = 9  # of new speech between partial transcripts


class Turn:
    def __init__(
        self, transcriber: Transcriber, on_words: Callable[["Turn", Transcript], None]
    ) -> None:
        self.id = new_id("item")
        self.transcriber = transcriber
        self.trace = Trace()
        self.replaces: list[str] = []  # items of a turn that this one continues
        self.in_doubt = False  # it began over a reply, and may be only a backchannel
        self.voice_end_s = time.monotonic()
        self._on_words = on_words
        self._new_speech_frames = 0
        self._heard_ms = 0.0
        self._paused_at: int | None = None  # the revision: how many frames the words are in
        self._gate: Gate[asyncio.Task[Transcript]] = Gate()
        self._recognition: asyncio.Task[Transcript] | None = None

    @property
    def paused(self) -> bool:
        return self._paused_at is not None

    @property
    def unheard_ms(self) -> float:
        """How much of its end is waiting for recognition."""
        busy = self._recognition and not self._recognition.done()
        return self.transcriber.frames * FRAME_MS - self._heard_ms if busy else 0

    def add(self, frame: Samples, probability: float) -> None:
        self.transcriber.add(frame, probability)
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
        self._paused_at = None

    def drop(self) -> None:
        self._gate.drop()

    async def catch_up(self) -> None:
        """Holds back a sender who is far ahead of recognition."""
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
        self._heard_ms = transcript.duration_s * 1000
        self._on_words(self, transcript)
        return transcript

    def _urgency(self) -> Urgency:
        return Urgency.TURN if self.paused or self.in_doubt else Urgency.AHEAD
