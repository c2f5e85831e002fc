"""What a remote's address turns out to be, and the models behind it."""

import json
from contextlib import aclosing

from quickturn.models.chat.model import NO_TOOLS, Message, Sampling
from quickturn.models.chat.remote_chat import RemoteChat
from quickturn.models.http.connection import Connection, RemoteFailure
from quickturn.models.translation.chat_translator import ChatTranslator
from quickturn.models.translation.remote_translator import RemoteTranslator
from quickturn.models.translation.translator import Pair, Source, Translator
from quickturn.runtime.remotes import RemoteApi, RemoteServer, Task
from quickturn.runtime.scheduler import Urgency

_NOT_THERE = (200, 400, 404, 405, 501)  # 200 is an answer in another shape
ANY_MODEL = "default"  # for a server that lists none, and so probably has one


class Endpoint:
    def __init__(self, server: RemoteServer, api_key: str | None) -> None:
        self.connection = line = Connection(server.url.get_secret_value(), api_key, "remote")
        self.chat = RemoteChat(line, server.model)
        self.api: RemoteApi | None = server.api
        if not self.api and line.host.endswith(".deepl.com"):
            self.api = "deepl"
        self._server, self._name, self._guessed = server, server.label, False
        self._translators: dict[Pair, Translator] = {}

    @property
    def is_known(self) -> bool:
        return self.api is not None and (self.api != "openai" or self.chat.model is not None)

    @property
    def chats(self) -> bool:
        return self.api in (None, "openai", "quickturn")

    @property
    def bundles(self) -> bool:
        """Whether one request translates many sentences."""
        return self.api not in (None, "openai")

    @property
    def translator_id(self) -> str:
        return f"{self._name}/{self.chat.model}" if self.api == "openai" else self._name

    async def identify(self) -> None:
        """Asks only what the settings left open."""
        if self.api is None:
            self.api = await self._find_api()
        if self.api == "openai":
            await self.chat.find_model()

    async def ping(self) -> float:
        line = self.connection
        own = {"quickturn": "/health", "deepl": "/v2/usage", "libretranslate": "/languages"}
        path = line.root + own[self.api] if self.api in own else f"{line.openai_path}/models"
        return await line.ping(path)

    def translator(self, pair: Pair) -> Translator:
        """After `identify`."""
        if pair not in self._translators:
            id, is_deepl = self.translator_id, self.api == "deepl"
            self._translators[pair] = (
                RemoteTranslator(self.connection, id, pair, is_deepl=is_deepl)
                if self.bundles
                else ChatTranslator(self.chat, id, *pair)
            )
        return self._translators[pair]

    async def rehearse(self, task: Task, pair: Pair) -> None:
        """The smallest request of a task, with no user's words."""
        if self._guessed:  # it may only have been starting up
            self.api, self.chat.model, self._translators = None, self._server.model, {}
        await self.identify()
        if task == "translation":
            await self.translator(pair).translate([Source("OK.")], Urgency.REQUEST)
        elif self.chats:
            stream = self.chat.progress([Message("user", "Hi")], Sampling(max_tokens=2), NO_TOOLS)
            async with aclosing(stream):
                async for _ in stream:
                    pass

    async def _find_api(self) -> RemoteApi:
        self._guessed = False
        try:
            listed = await self.chat.list_models()
        except RemoteFailure as failure:
            if failure.status in _NOT_THERE:
                if await self._has("/languages", "targets"):
                    return "libretranslate"
                if await self._has("/v2/usage", "character_count"):
                    return "deepl"
            elif not (failure.status in (401, 403) and self.chat.model):  # it may chat, not list
                raise
            listed, self._guessed = [], True
        model, owner = listed[0] if listed else (ANY_MODEL, "")
        self.chat.model = self.chat.model or model
        return "quickturn" if owner == "quickturn" else "openai"

    async def _has(self, path: str, field: str) -> bool:
        try:
            async with self.connection.request("GET", self.connection.root + path) as response:
                found = json.loads(await response.aread())
                return field in (found[0] if isinstance(found, list) else found)
        except RemoteFailure as failure:
            if not failure.status:
                raise
            return False
