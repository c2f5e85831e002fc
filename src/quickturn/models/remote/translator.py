"""Translation on DeepL, LibreTranslate or another quickturn."""

import asyncio
from collections.abc import Sequence
from typing import TypeAlias

from pydantic_core import from_json

from quickturn.models.remote.connection import RemoteConnection
from quickturn.models.translator import (
    GREEDY,
    Pair,
    SearchOptions,
    SourceSentence,
    TranslatorOutput,
)
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import PerLoop

MAX_TEXTS = 50  # DeepL's limit for one request
FITTING_CHARACTERS = 500  # which also keeps a full request under DeepL's 128 KiB
# The sentences of a long text come a few at a time, and no user waits for any one of them.
BULK_GATHERING_S = 0.02
_DEEPL_TARGETS = {"en": "EN-US", "pt": "PT-BR", "zh": "ZH-HANS"}

_Batch: TypeAlias = list[tuple[str, asyncio.Future[TranslatorOutput]]]


class RemoteTranslator:
    """A `Translator` of one pair on DeepL, LibreTranslate or another quickturn.

    Sentences that wait at the same time share a request.
    """

    continues = False

    def __init__(self, server: RemoteConnection, id: str, pair: Pair, *, is_deepl: bool) -> None:
        self.id = id
        self._server = server
        self._pair = pair
        self._is_deepl = is_deepl
        self._open_batches = PerLoop[dict[Urgency, _Batch]](dict)
        self._sending: set[asyncio.Task[None]] = set()

    def fits(self, text: str) -> bool:
        return len(text) <= FITTING_CHARACTERS

    def knows(self, character: str) -> bool:
        return True

    async def translate(
        self, sources: Sequence[SourceSentence], urgency: Urgency, search: SearchOptions = GREEDY
    ) -> list[TranslatorOutput]:
        return await asyncio.gather(*(self._add(source.text, urgency) for source in sources))

    def _add(self, text: str, urgency: Urgency) -> asyncio.Future[TranslatorOutput]:
        """Put a sentence in the open batch, or in a new one, and return its future result."""
        batches = self._open_batches.get()
        if urgency not in batches:
            batches[urgency] = []
            task = asyncio.create_task(self._send(batches[urgency], urgency))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)
        output: asyncio.Future[TranslatorOutput] = asyncio.get_running_loop().create_future()
        batches[urgency].append((text, output))
        if len(batches[urgency]) == MAX_TEXTS:
            del batches[urgency]
        return output

    async def _send(self, batch: _Batch, urgency: Urgency) -> None:
        """Let a batch fill, send it, and hand out the results. It stops if nobody wants any."""
        batches = self._open_batches.get()
        try:
            await asyncio.sleep(BULK_GATHERING_S if urgency is Urgency.BULK else 0)
        finally:
            if batches.get(urgency) is batch:
                del batches[urgency]
        wanted = [(text, output) for text, output in batch if not output.done()]
        if not wanted:
            return
        sending = asyncio.current_task()

        def stop_if_unwanted(output: asyncio.Future[TranslatorOutput]) -> None:
            if sending and output.cancelled() and all(other.done() for _, other in wanted):
                sending.cancel()

        for _, output in wanted:
            output.add_done_callback(stop_if_unwanted)
        try:
            translations = await self._request([text for text, _ in wanted])
        except Exception as error:
            for _, output in wanted:
                if not output.done():
                    output.set_exception(error)
        else:
            for (_, output), translation in zip(wanted, translations, strict=True):
                if not output.done():
                    output.set_result(TranslatorOutput(translation))

    async def _request(self, texts: list[str]) -> list[str]:
        server = self._server
        source, target = self._pair
        if self._is_deepl:
            style = "DeepL"
            path = f"{server.root}/v2/translate"
            target = _DEEPL_TARGETS.get(target, target.upper())
            body = {"text": texts, "source_lang": source.upper(), "target_lang": target}
        else:
            style = "LibreTranslate"
            path = f"{server.root}/translate"
            body = {"q": texts, "source": source, "target": target, "format": "text"}
            if server.api_key:
                body["api_key"] = server.api_key
        async with server.request("POST", path, body, style) as response:
            answer = from_json(await response.aread())
            if self._is_deepl:
                translations = [each["text"] for each in answer["translations"]]
            else:
                translations = answer["translatedText"]
            if isinstance(translations, str):
                translations = [translations]
            if len(translations) != len(texts):
                raise ValueError("not one translation for each text")
            return [" ".join(translation.splitlines()) for translation in translations]
