"""DeepL, LibreTranslate or another quickturn as the translator of one pair of languages."""

import asyncio
from collections.abc import Sequence
from typing import TypeAlias

from pydantic_core import from_json

from quickturn.models.http.connection import Connection
from quickturn.models.translation.translator import GREEDY, Output, Pair, Search, Source
from quickturn.runtime.scheduler import Urgency

MAX_TEXTS = 50  # DeepL's limit for one request
FITTING_CHARACTERS = 500  # which also keeps a full request under DeepL's 128 KiB
# The sentences of a long text come a few at a time, and no user waits for any one of them.
BULK_GATHERING_S = 0.02
_DEEPL_TARGETS = {"en": "EN-US", "pt": "PT-BR", "zh": "ZH-HANS"}

_Bundle: TypeAlias = list[tuple[str, asyncio.Future[Output]]]


class RemoteTranslator:
    """Sentences that wait at the same time share a request."""

    continues = False

    def __init__(self, server: Connection, id: str, pair: Pair, *, is_deepl: bool) -> None:
        self.id, self._server, self._pair, self._is_deepl = id, server, pair, is_deepl
        self._gathering: dict[object, _Bundle] = {}
        self._sending: set[asyncio.Task[None]] = set()

    def fits(self, text: str) -> bool:
        return len(text) <= FITTING_CHARACTERS

    def knows(self, character: str) -> bool:
        return True

    async def translate(
        self, sources: Sequence[Source], urgency: Urgency, search: Search = GREEDY
    ) -> list[Output]:
        return await asyncio.gather(*(self._add(source.text, urgency) for source in sources))

    def _add(self, text: str, urgency: Urgency) -> asyncio.Future[Output]:
        loop = asyncio.get_running_loop()
        if (key := (loop, urgency)) not in self._gathering:
            bundle = self._gathering.setdefault(key, [])
            self._sending.add(task := loop.create_task(self._send(key, bundle, urgency)))
            task.add_done_callback(self._sending.discard)
        bundle = self._gathering[key]
        bundle.append((text, output := loop.create_future()))
        if len(bundle) == MAX_TEXTS:
            del self._gathering[key]
        return output

    async def _send(self, key: object, bundle: _Bundle, urgency: Urgency) -> None:
        try:
            await asyncio.sleep(BULK_GATHERING_S if urgency is Urgency.BULK else 0)
        finally:
            if self._gathering.get(key) is bundle:
                del self._gathering[key]
        if not (wanted := [(text, output) for text, output in bundle if not output.done()]):
            return
        sending = asyncio.current_task()

        def drop_if_unwanted(output: asyncio.Future[Output]) -> None:
            if sending and output.cancelled() and all(each.done() for _, each in wanted):
                sending.cancel()

        for _, output in wanted:
            output.add_done_callback(drop_if_unwanted)
        try:
            translations = await self._ask([text for text, _ in wanted])
        except Exception as error:
            for _, output in wanted:
                if not output.done():
                    output.set_exception(error)
        else:
            for (_, output), translation in zip(wanted, translations, strict=True):
                if not output.done():
                    output.set_result(Output(translation))

    async def _ask(self, texts: list[str]) -> list[str]:
        server, (source, target) = self._server, self._pair
        if self._is_deepl:
            style, path = "DeepL", f"{server.root}/v2/translate"
            target = _DEEPL_TARGETS.get(target, target.upper())
            body = {"text": texts, "source_lang": source.upper(), "target_lang": target}
        else:
            style, path = "LibreTranslate", f"{server.root}/translate"
            body = {"q": texts, "source": source, "target": target, "format": "text"}
            body |= {"api_key": server.api_key} if server.api_key else {}
        async with server.request("POST", path, body, style) as response:
            answer = from_json(await response.aread())
            if self._is_deepl:
                written = [each["text"] for each in answer["translations"]]
            elif isinstance(written := answer["translatedText"], str):
                written = [written]
            return [" ".join(text.splitlines()) for _, text in zip(texts, written, strict=True)]
