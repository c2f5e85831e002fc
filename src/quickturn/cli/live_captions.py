"""Live captions and interpreting in the terminal."""

import asyncio
from contextlib import aclosing, nullcontext
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from quickturn.audio.devices import Loudspeaker, Microphone
from quickturn.documents.files import without_controls
from quickturn.engine import Engine
from quickturn.interpreting.events import Failed, Phrase, Spoken
from quickturn.interpreting.interpreter import Interpreter
from quickturn.interpreting.subtitles import LiveTranscript
from quickturn.runtime.errors import QuickturnError
from quickturn.stt.captions import Caption
from quickturn.text.sentences import SENTENCE_MARKS

_LINE_CHARACTERS = 200  # someone who never pauses gets a new line at the next full stop


class TerminalCaptions:
    """An interpreter joined to the microphone, the loudspeaker and the terminal."""

    def __init__(self, microphone: Microphone, loudspeaker: Loudspeaker | None) -> None:
        self.transcript = LiveTranscript()
        self.failure: QuickturnError | None = None
        self._microphone = microphone
        self._loudspeaker = loudspeaker
        self._live = Live(Text(), console=Console(), transient=True, refresh_per_second=10)
        self._lines = {"heard": ("", ""), "translated": ("", "")}  # committed, and tentative

    async def run(self, engine: Engine, options: dict[str, Any]) -> None:
        """Run until Ctrl-C, and then finish the last sentence."""
        speaker = self._loudspeaker
        options = options | ({"sample_rate": speaker.sample_rate} if speaker else {"spoken": False})
        async with engine.interpreter(**options) as interpreter:
            Console(stderr=True).print(Text("Listening. Ctrl-C ends the captions.", "yellow"))
            with self._live, speaker or nullcontext():
                listening = asyncio.create_task(self._listen(interpreter))
                showing = asyncio.create_task(self._show(interpreter))
                try:
                    await asyncio.wait([showing])
                except asyncio.CancelledError:
                    listening.cancel()
                    interpreter.finish()
                    await asyncio.wait([showing])
                listening.cancel()
                showing.result()

    async def _listen(self, interpreter: Interpreter) -> None:
        try:
            async with aclosing(self._microphone.listen()) as blocks:
                async for samples in blocks:
                    await interpreter.hear(samples)
        except QuickturnError as error:
            self.failure = error
            interpreter.finish()

    async def _show(self, interpreter: Interpreter) -> None:
        async for event in interpreter.events():
            self.transcript.add(event)
            match event:
                case Caption():
                    self._write("heard", event, event.utterance_ended)
                case Phrase():
                    self._write("translated", event, event.sentence_ended)
                case Spoken(samples) if self._loudspeaker:
                    self._loudspeaker.play(samples)
                case Failed(error):
                    self._live.console.print(
                        Text(without_controls(str(error)), "yellow"), soft_wrap=True
                    )

    def _write(self, row: str, words: Caption | Phrase, ended: bool) -> None:
        text = (self._lines[row][0] + words.text).lstrip()
        if len(text) > _LINE_CHARACTERS and text[-1] in SENTENCE_MARKS:
            ended = True
        self._lines[row] = ("" if ended else text, words.tentative)
        self._live.update(Group(*(_line(row, *line) for row, line in self._lines.items())))
        if ended and text:
            self._live.console.print(_line(row, text, ""), soft_wrap=True)


def _line(row: str, committed: str, tentative: str) -> Text:
    style = "bold cyan" if row == "translated" else ""
    return Text.assemble((without_controls(committed), style), (without_controls(tentative), "dim"))
