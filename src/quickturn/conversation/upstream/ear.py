"""Sends the microphone upstream, and notes when the voice stopped just as a local turn does."""

import time
from base64 import b64encode

from quickturn.audio import wire
from quickturn.audio.resampler import Resampler
from quickturn.audio.samples import LISTENING_RATE, Samples, blocks_of, level_db
from quickturn.conversation.line import Line
from quickturn.conversation.turn_detection import TurnMachine
from quickturn.conversation.upstream.link import RATE, Link
from quickturn.models.silero import Silero


class Ear:
    def __init__(self, link: Link, line: Line, voice_activity: Silero) -> None:
        self.voice_end_s = time.monotonic()
        self._link, self._line = link, line
        self._detector, self._machine = voice_activity.stream(), TurnMachine()
        self._resampler = Resampler(LISTENING_RATE, RATE)

    async def hear(self, samples: Samples) -> None:
        for piece in blocks_of(samples):
            self._push(self._line.hear(piece))
            await self._link.keep_up()

    def clear(self) -> None:
        self._machine.reset()
        self._line.if_muted(None)

    def _push(self, samples: Samples) -> None:
        if len(converted := self._resampler.push(samples)):
            audio = b64encode(wire.encode(converted, "pcm16"))
            self._link.send("input_audio_buffer.append", audio=audio)
        machine, before_ms = self._machine, self._machine.voice_end_ms
        for frame, probability in self._detector.push(samples):
            machine.push(probability, level_db(frame))
        if machine.voice_end_ms != before_ms:
            self.voice_end_s = time.monotonic() - (machine.now_ms - machine.voice_end_ms) / 1000
        # The upstream ends a turn only on silence that it is sent.
        waiting = machine.in_speech and self._line.options.detect_turns
        self._line.if_muted(self._push if waiting else None)
