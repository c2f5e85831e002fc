"""Many kinds of client, on bare sockets so as to leave the cores to the server."""

import asyncio
import base64
import io
import json
import socket
import struct
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import chain, count, repeat
from random import Random
from typing import Any
from urllib.parse import urlsplit

import docx
import httpx
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.clips import Clip
from benchmarks.serving import VOICE_AGENT
from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, resample

FLAGS = (*VOICE_AGENT, "--translator", "google-t5/t5-small")
PAIR = {"source": "en", "target": "de"}
REPLY_TOKENS = 32
RATE, PACKET_S = 24_000, 0.04

_SILENCE = base64.b64encode(bytes(2 * int(RATE * PACKET_S))).decode()


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    has_retry_after: bool
    status_ms: float  # from before connecting
    total_ms: float

    @property
    def is_refusal(self) -> bool:
        return self.status in (429, 503) and self.has_retry_after


def request(path: str, method: str = "POST", **content: Any) -> bytes:
    """`content` is httpx's `json`, or its `data` and `files`."""
    made = httpx.Request(method, f"http://localhost{path}", **content)
    head = "".join(f"{name}: {value}\r\n" for name, value in made.headers.items())
    return f"{method} {path} HTTP/1.1\r\n{head}connection: close\r\n\r\n".encode() + made.read()


class Visitor:
    """If it is cancelled, it vanishes: with a reset, or else by closing with no goodbye."""

    def __init__(self, url: str, *, resets: bool = False) -> None:
        self.url, self._resets = url, resets

    async def ask(self, sent: bytes) -> Answer:
        started_s = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(self.url).port)
        try:
            writer.write(sent)
            head = await reader.readuntil(b"\r\n\r\n")
            status_ms, body = (time.perf_counter() - started_s) * 1000, bytearray()
            told = b"\r\nretry-after:" in head.lower()
            while not told and (piece := await reader.read(1 << 16)):
                body += piece
            total_ms = (time.perf_counter() - started_s) * 1000
            return Answer(int(head.split()[1]), bytes(body), told, status_ms, total_ms)
        finally:
            self._vanish(writer.transport)

    @asynccontextmanager
    async def socket(self, path: str) -> AsyncIterator[ClientConnection]:
        url = self.url.replace("http", "ws", 1) + path
        opened = await connect(url, proxy=None, compression=None, max_size=None, max_queue=None)
        try:
            yield opened
            await opened.close()
        finally:
            self._vanish(opened.transport)

    def _vanish(self, transport: asyncio.WriteTransport) -> None:
        if self._resets and not transport.is_closing():
            at_once = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, at_once
            )
        transport.abort()


async def speak(
    opened: ClientConnection, packets: Sequence[str], for_s: float, prefix: str = ""
) -> None:
    """In real time, with silence after the packets."""
    started_s = time.perf_counter()
    for number, audio in zip(count(1), chain(packets, repeat(_SILENCE))):
        if number * PACKET_S > for_s:
            return
        await asyncio.sleep(started_s + number * PACKET_S - time.perf_counter())
        await opened.send(f'{{"type":"{prefix}input_audio_buffer.append","audio":"{audio}"}}')


async def configure(opened: ClientConnection, **session: object) -> None:
    await opened.send(json.dumps({"type": "session.update", "session": session}))


async def until(opened: ClientConnection, kind: str) -> dict[str, Any]:
    while (event := dict[str, Any](json.loads(await opened.recv())))["type"] != kind:
        if event["type"] == "error":
            raise RuntimeError(event["error"])
    return event


class Material:
    """Requests made of English recordings and their words."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._texts = [clip.text.capitalize().rstrip(".?") + "." for clip in clips]
        self._files = [(clip.path.name, clip.path.read_bytes()) for clip in clips]
        self.speech = [_packets(clip) for clip in clips]

    def text(self, random: Random, sentences: int = 1) -> str:
        """A word is left out of each, so that a cache holds few of them."""
        chosen = [text.split() for text in random.choices(self._texts, k=sentences)]
        for words in chosen:
            if len(words) > 3:
                del words[random.randrange(1, len(words) - 1)]
        return " ".join(chain(*chosen))

    def chat(self, random: Random) -> bytes:
        messages = [{"role": "user", "content": self.text(random)}]
        body = {"messages": messages, "max_tokens": REPLY_TOKENS, "stream": random.random() < 0.5}
        return request("/v1/chat/completions", json=body)

    def spoken(self, random: Random) -> bytes:
        body = {"input": self.text(random, 2), "response_format": random.choice(["pcm", "mp3"])}
        return request("/v1/audio/speech", json=body)

    def transcription(self, random: Random) -> bytes:
        fields = {"language": "en", "stream": random.random() < 0.5}
        file = random.choice(self._files)
        return request("/v1/audio/transcriptions", data=fields, files={"file": file})

    def translation(self, random: Random) -> bytes:
        return request("/translate", json={"q": self.text(random), **PAIR})

    def stream(self, random: Random) -> bytes:
        return request("/translate/stream", json={"q": self.text(random, 6), **PAIR})

    def image(self, random: Random) -> bytes:
        image = Image.new("RGB", (random.randint(500, 900), random.randint(300, 700)), "white")
        lines = "\n\n".join(self.text(random)[:40] for _ in range(3))
        ImageDraw.Draw(image).text((20, 20), lines, "black", ImageFont.load_default(24))
        image.save(file := io.BytesIO(), "TIFF")  # often large enough to go to a temporary file
        fields = PAIR | {"stream": str(random.random() < 0.5)}
        return request("/v1/images/translations", data=fields, files={"file": file.getvalue()})

    def document(self, random: Random) -> bytes:
        paragraphs, word = [self.text(random, 3) for _ in range(8)], docx.Document()
        for paragraph in paragraphs:
            word.add_paragraph(paragraph)
        word.save(saved := io.BytesIO())
        files = [
            ("a.docx", saved.getvalue()),
            ("a.txt", "\n\n".join(paragraphs).encode()),
            ("a.html", "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs).encode()),
        ]
        return request("/jobs", data=PAIR, files={"file": random.choice(files)})


def _packets(clip: Clip) -> list[str]:
    samples = resample(clip.samples(), LISTENING_RATE, RATE)
    pieces = np.split(samples, range(size := int(RATE * PACKET_S), len(samples), size))
    return [base64.b64encode(wire.encode(piece, "pcm16")).decode() for piece in pieces]
