"""Models on other servers: OpenAI-compatible chat, and DeepL or LibreTranslate translation."""

import asyncio
import json
import math
import time
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeAlias

import httpcore
import httpx
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from pydantic_core import from_json

from quickturn.models.chat import NO_TOOLS, Finish, FinishReason, Message, Sampling, ToolCall, Tools
from quickturn.models.translator import (
    GREEDY,
    Pair,
    SearchOptions,
    SourceSentence,
    TranslatorOutput,
)
from quickturn.runtime.context import HOPS_HEADER, current_context, traced
from quickturn.runtime.errors import InputError, UpstreamError
from quickturn.runtime.http import event_data, proxy_for
from quickturn.runtime.scheduler import Priority, Urgency
from quickturn.runtime.tasks import PerLoop

MAX_RETRY_AFTER_S = 3600
MAX_REPLY_BYTES = 64 << 20  # a streamed reply of 128,000 tokens takes about 40 MB

_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=60)
_REQUEST_TIMEOUTS = {"timeout": httpx.Timeout(120, connect=5).as_dict()}
_PING_TIMEOUTS = {"timeout": httpx.Timeout(5).as_dict()}
# httpcore takes a write's timeout from a request.
_RESET_TIMEOUT = httpcore.Request("GET", "http://localhost", extensions={"timeout": {"write": 1}})
_ENDPOINTS = ("/chat/completions", "/translate")  # a configured URL may end in one
_DEEPL_PATHS = ("/v2/translate", "/v2/usage")
_LONG_KEY = 12  # servers quote the ends of a key, and those of a shorter one turn up by chance


class RemoteFailure(UpstreamError):
    """A model server's failure.

    `brief` leaves out what the server said, which may quote a user, so it can be logged. `status`
    is 0 where no answer came.
    """

    def __init__(self, brief: str, said: str = "", status: int = 0, retry_after_s: float = 0):
        super().__init__(f"{brief}: {said}" if said else f"{brief}.")
        self.brief = f"{brief}."
        self.status = status
        self.retry_after_s = retry_after_s


class RemoteTimeout(RemoteFailure):
    """A model server gave no answer in time. Unlike other failures, it keeps a request waiting."""


class _ResettingHttp2(httpcore.AsyncHTTP2Connection):
    """An HTTP/2 connection that resets the stream of a response that is given up.

    httpcore only stops reading it, so the server would write, and charge for, the whole reply.
    """

    async def _response_closed(self, stream_id: int) -> None:
        try:
            stream = self._h2_state.streams.get(stream_id)
            if stream and stream.open:
                # These mean that the connection has ended.
                with suppress(ProtocolError, httpcore.WriteError, httpcore.WriteTimeout):
                    self._h2_state.reset_stream(stream_id, ErrorCodes.CANCEL)
                    await self._write_outgoing_data(_RESET_TIMEOUT)
        finally:
            await super()._response_closed(stream_id)


class _ResettingTransport(httpx.AsyncHTTPTransport):
    """A pool whose own HTTP/2 connections, and no others in the process, are `_ResettingHttp2`.

    httpcore cannot be given a connection class, so each is converted as it starts.
    """

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        callers_trace = request.extensions.get("trace")

        async def trace(event: str, details: object) -> None:
            if event == "http2.send_connection_init.started":
                self._convert_connections()
            if callers_trace:
                await callers_trace(event, details)

        request.extensions = {**request.extensions, "trace": trace}
        return await super().handle_async_request(request)

    def _convert_connections(self) -> None:
        for pooled in self._pool.connections:
            connection = getattr(pooled, "_connection", None)
            if type(connection) is httpcore.AsyncHTTP2Connection:
                connection.__class__ = _ResettingHttp2


class _BoundedStream(httpx.AsyncByteStream):
    """A response's body, which fails once it passes `MAX_REPLY_BYTES`."""

    def __init__(self, response: httpx.Response, server: str) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._stream = response.stream
        self._server = server

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                limit = f"the limit of {MAX_REPLY_BYTES >> 20} MiB"
                raise RemoteFailure(f"{self._server} sent a reply that is over {limit}")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@dataclass
class _Pool:
    """The connections that one event loop has opened."""

    transport: _ResettingTransport | None = None
    last_socket: Any = None


class RemoteConnection:
    """Pooled HTTP/2 or HTTP/1.1 requests to one model server, whose errors never show its key.

    It uses httpx's transport without its client, which would carry one user's cookies into
    another's request, and log an address that may hold a token.
    """

    def __init__(self, url: str, api_key: str | None, kind: str = "chat server") -> None:
        """`kind` is what messages call the server."""
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            raise InputError(f"The address of the {kind} is not a valid URL.") from None
        self.host = address.host
        self.name = f"The {kind} at {address.netloc.decode()}"
        self.api_key = (api_key or "").strip()
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise InputError(f"{self.name} has a key with characters that HTTP cannot carry.")
        self.path = address.path.rstrip("/")
        for endpoint in _ENDPOINTS:
            self.path = self.path.removesuffix(endpoint)
        self.multiplexed = False  # whether the last answer came over HTTP/2
        login = f"{address.username}:{address.password}".encode() if address.userinfo else b""
        self._login = b64encode(login).decode()
        self._secrets = [self.api_key, address.password, self._login, *address.params.values()]
        self._address = address.copy_with(userinfo=b"")
        self._pools = PerLoop(_Pool)

    @property
    def root(self) -> str:
        """The path without an API's version."""
        return self.path.removesuffix("/v1").removesuffix("/v2")

    @property
    def openai_path(self) -> str:
        """The path under which the OpenAI API lies."""
        return self.path or "/v1"

    @property
    def is_warm(self) -> bool:
        """Whether this event loop's last connection is still open."""
        socket = self._pools.get().last_socket
        if socket is None:
            return False
        try:
            # An idle HTTP/1.1 connection is readable only once the server has closed it.
            return self.multiplexed or not socket.get_extra_info("is_readable")
        except (OSError, LookupError, ValueError):
            return False

    @asynccontextmanager
    async def request(
        self, method: str, path: str, body: object = None, style: str = "OpenAI"
    ) -> AsyncIterator[httpx.Response]:
        """Send `body` as JSON, and give the response if it is a success.

        An answer that the block cannot parse also becomes a `RemoteFailure`, which names `style`.
        """
        async with self._exchange(method, path, body, _REQUEST_TIMEOUTS) as response:
            status = response.status_code
            if not response.is_success:
                said = self.quoted((await response.aread()).decode(errors="replace"))
                brief = f"{self.name} answered {status}"
                raise RemoteFailure(brief, said, status, _retry_after_s(response))
            try:
                yield response
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
                brief = f"{self.name} gave no {style}-style answer at /{path.rpartition('/')[2]}"
                raise RemoteFailure(brief, status=status) from None

    async def ping(self, path: str) -> float:
        """Open a connection if there is none, and return the seconds until any answer on it."""
        sent_s = time.monotonic()

        async def trace(event: str, _: object) -> None:
            nonlocal sent_s
            if event.endswith("send_request_headers.started"):
                sent_s = time.monotonic()

        async with self._exchange(
            "HEAD", path, None, _PING_TIMEOUTS | {"trace": trace}
        ) as response:
            await response.aread()
            return time.monotonic() - sent_s

    def quoted(self, body: str) -> str:
        """Return the message in an error's body, on one line and without our secrets."""
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            parsed = json.loads(body)
            error = parsed.get("error", parsed)
            body = str(error if isinstance(error, str) else error["message"])
        for secret in filter(None, self._secrets):
            body = body.replace(secret, "***")
        key = self.api_key
        words = body[:2000].split()
        if len(key) >= _LONG_KEY:
            words = ["***" if key[:8] in word or key[-4:] in word else word for word in words]
        return " ".join(words)[:300].encode(errors="replace").decode()

    async def close(self) -> None:
        """Close this event loop's connections. A later request opens new ones."""
        pool = self._pools.get()
        transport = pool.transport
        pool.transport = None
        pool.last_socket = None
        if transport:
            await transport.aclose()

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, body: object, extensions: Mapping[str, Any]
    ) -> AsyncIterator[httpx.Response]:
        pool = self._pools.get()
        if pool.transport is None:
            opened = await asyncio.to_thread(self._new_transport)  # it reads certificates
            pool.transport = pool.transport or opened  # another request may have been quicker
        headers = self._headers(path)
        content = None
        if body is not None:
            headers["content-type"] = "application/json"
            content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        url = self._address.copy_with(path=path)
        request = httpx.Request(
            method, url, content=content, headers=headers, extensions=extensions
        )
        try:
            with traced("inference"):
                response = await pool.transport.handle_async_request(request)
                self.multiplexed = response.http_version == "HTTP/2"
                pool.last_socket = response.extensions["network_stream"]
                response.stream = _BoundedStream(response, self.name)
                async with aclosing(response):
                    yield response
        except (httpx.HTTPError, OSError) as error:
            # A protocol error quotes the bytes that came, which is why it is not in `brief`.
            brief = f"{self.name} cannot be reached ({type(error).__name__})"
            kind = RemoteTimeout if isinstance(error, httpx.TimeoutException) else RemoteFailure
            raise kind(brief, self.quoted(str(error))) from None

    def _new_transport(self) -> _ResettingTransport:
        return _ResettingTransport(http2=True, limits=_LIMITS, proxy=proxy_for(str(self._address)))

    def _headers(self, path: str) -> dict[str, str]:
        context = current_context()
        hops = context.caller.hops if context.caller else 0
        headers = {
            "accept-encoding": "identity",  # a compressor may hold tokens back
            "user-agent": "quickturn",
            HOPS_HEADER: str(hops + 1),
        }
        if self._login:
            headers["authorization"] = f"Basic {self._login}"
        elif self.api_key:
            scheme = "DeepL-Auth-Key" if path.endswith(_DEEPL_PATHS) else "Bearer"
            headers["authorization"] = f"{scheme} {self.api_key}"
        if context.trace:
            headers["traceparent"] = context.trace.traceparent
        return headers


def _retry_after_s(response: httpx.Response) -> float:
    """Return the seconds that `Retry-After` asks for, which it gives as a number or a date."""
    header = response.headers.get("retry-after", "0")
    seconds = 0.0
    try:
        seconds = float(header)
    except ValueError:
        with suppress(ValueError, OverflowError):
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
    return 0 if math.isnan(seconds) else min(max(seconds, 0), MAX_RETRY_AFTER_S)


BYTES_PER_TOKEN = 4
TRAILER_S = 0.4  # how long the token counts are waited for, once a reply is whole
_MAX_COUNT = (1 << 31) - 1
_DEFAULT_SAMPLING = vars(Sampling())

MAX_TEXTS = 50  # DeepL's limit for one request
FITTING_CHARACTERS = 500  # which also keeps a full request under DeepL's 128 KiB
# The sentences of a long text come a few at a time, and no user waits for any one of them.
BULK_GATHERING_S = 0.02
_DEEPL_TARGETS = {"en": "EN-US", "pt": "PT-BR", "zh": "ZH-HANS"}

_Batch: TypeAlias = list[tuple[str, asyncio.Future[TranslatorOutput]]]


class RemoteChat:
    """A `ChatModel` on any OpenAI-compatible server."""

    context_tokens = None
    calls_tools = True
    is_local = False

    def __init__(
        self, server: str | RemoteConnection, model: str | None, api_key: str | None = None
    ) -> None:
        self._server = RemoteConnection(server, api_key) if isinstance(server, str) else server
        self.model = model

    def count_tokens(self, text: str) -> int:
        """Estimate a text's tokens, as the server's tokenizer is not at hand."""
        return len(text.encode(errors="replace")) // BYTES_PER_TOKEN + 1

    async def list_models(self) -> list[tuple[str, str]]:
        """Return the id and the owner of each of the server's models."""
        async with self._server.request("GET", f"{self._server.openai_path}/models") as response:
            cards = from_json(await response.aread())["data"]
            return [(str(card["id"]), str(card.get("owned_by"))) for card in cards]

    async def find_model(self) -> str:
        """Return the model that was named, or else the server's first."""
        if self.model is None:
            listed = await self.list_models()
            if not listed:
                raise RemoteFailure(f"{self._server.name} lists no model")
            self.model = listed[0][0]
        return self.model

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        """Do nothing, because the protocol has no way to ask for it."""

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> None:
        """Give none, because asking would cost as much as the reply."""

    async def reply(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority = Urgency.REQUEST,
        tools: Tools = NO_TOOLS,
    ) -> AsyncGenerator[str | Finish]:
        async with aclosing(self.progress(messages, sampling, tools)) as pieces:
            async for piece in pieces:
                if piece:
                    yield piece

    async def progress(
        self, messages: Sequence[Message], sampling: Sampling, tools: Tools
    ) -> AsyncGenerator[str | Finish]:
        """Stream a reply, with an empty piece for each part of a tool call to show it is alive."""
        server = self._server
        body = _chat_request(await self.find_model(), messages, sampling, tools)
        completion = _StreamedCompletion()
        try:
            path = f"{server.openai_path}/chat/completions"
            async with server.request("POST", path, body) as response:
                events = (data.decode() async for data in event_data(response.aiter_bytes()))
                while data := await _next_event(events, is_finished=bool(completion.reason)):
                    if data == "[DONE]":
                        completion.reason = completion.reason or "stop"
                        continue
                    chunk = from_json(data)  # unlike `json`, it refuses half a surrogate pair
                    reasons = [choice.get("finish_reason") for choice in chunk.get("choices") or ()]
                    if chunk.get("error") or "error" in reasons:
                        raise RemoteFailure(f"{server.name} failed", server.quoted(data))
                    for piece in completion.add(chunk):
                        yield piece
        except RemoteFailure:
            if completion.reason is None:  # else only the counts are lost
                raise
        if completion.reason is None:
            raise RemoteFailure(f"{server.name} stopped before the end of its reply")
        reason = "content_filter" if completion.refusal else completion.reason
        calls = completion.tool_calls()
        yield Finish(reason, *completion.token_counts, calls, refusal=completion.refusal)


class _StreamedCompletion:
    """What the chunks of a chat completion have said so far, apart from their text."""

    def __init__(self) -> None:
        self.reason: FinishReason | None = None
        self.refusal = ""
        self.token_counts = (0, 0, 0)  # prompt, completion and cached
        self._calls: dict[object, dict[str, str]] = {}

    def add(self, chunk: dict[str, Any]) -> Iterator[str]:
        """Take a chunk, and yield its text, or an empty piece for each part of a tool call."""
        if chunk.get("usage"):
            self.token_counts = _token_counts(chunk["usage"])
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            if text := delta.get("content"):
                if not isinstance(text, str):
                    raise TypeError("content is not a string")
                yield text
            if refusal := delta.get("refusal"):
                self.refusal += refusal
                yield refusal
            for part in delta.get("tool_calls") or ():
                self._add_call_part(part)
                yield ""
            if reason := choice.get("finish_reason"):
                self.reason = reason if reason in ("length", "content_filter") else "stop"

    def tool_calls(self) -> tuple[ToolCall, ...]:
        """Return the calls, unless the length limit may have cut them short."""
        if self.reason != "stop":
            return ()
        return tuple(ToolCall(**call) for call in self._calls.values() if call["name"])

    def _add_call_part(self, part: dict[str, Any]) -> None:
        key = part.get("index", part.get("id"))  # some servers send each call whole, with no index
        call = self._calls.setdefault(key, {"name": "", "arguments": ""})
        function = part.get("function") or {}
        call["name"] = call["name"] or str(function.get("name") or "")
        call["arguments"] += function.get("arguments") or ""
        if part.get("id"):
            call["id"] = str(part["id"])


def _chat_request(
    model: str, messages: Sequence[Message], sampling: Sampling, tools: Tools
) -> dict[str, Any]:
    """Build a request's body. Sampling options at their defaults are left to the server."""
    body = {
        name: value for name, value in vars(sampling).items() if value != _DEFAULT_SAMPLING[name]
    }
    body |= {
        "model": model,
        "messages": [message.to_dict() for message in messages],
        "temperature": sampling.temperature,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if tools.specs:
        body |= {"tools": [spec.to_dict() for spec in tools.specs], "tool_choice": tools.choice}
    return body


async def _next_event(events: AsyncIterator[str], *, is_finished: bool) -> str:
    """Return the next event's data, or an empty string at the end."""
    if not is_finished:
        return await anext(events, "")
    with suppress(TimeoutError):
        async with asyncio.timeout(TRAILER_S):
            return await anext(events, "")
    return ""


def _token_counts(usage: dict[str, Any]) -> tuple[int, int, int]:
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    # The server takes all of our keys for one, so its cache would tell each of the others' prompts.
    if current_context().owner:
        cached = 0
    prompt = usage.get("prompt_tokens")
    completion = usage.get("completion_tokens")
    return _as_count(prompt), _as_count(completion), _as_count(cached)


def _as_count(tokens: Any) -> int:
    return min(max(int(tokens or 0), 0), _MAX_COUNT)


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
