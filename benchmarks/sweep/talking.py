"""A short typed reply, a text's whole speech, and a push-to-talk turn until its first sound."""

from collections.abc import Iterator
from typing import Any

from benchmarks.sweep.author import Author, is_transcript, words
from benchmarks.sweep.bench import Bench, Feature
from benchmarks.sweep.hearing import Recording, record, was_heard
from quickturn.conversation.events import ReplyAudio, TurnCommitted
from quickturn.conversation.options import Listening

REPLY_TOKENS = 8  # so few that every reply has as many


def _prose(_: Bench, author: Author, sentences: int) -> str:
    return " ".join(author.sentences(sentences))


def _question(_: Bench, author: Author, sentences: int) -> str:
    return f"{' '.join(author.orders(sentences))} Explain at length what happened."


def _chat_over_http(bench: Bench, question: str) -> str:
    system = {"role": "system", "content": bench.engine.settings.instructions}
    body = {"messages": [system, {"role": "user", "content": question}], "max_tokens": REPLY_TOKENS}
    reply = bench.http.post("/v1/chat/completions", json={"model": "any"} | body).json()
    return str(reply["choices"][0]["message"]["content"])


def _chat_over_socket(bench: Bench, question: str) -> str:
    content = [{"type": "input_text", "text": question}]
    response = {"output_modalities": ["text"], "max_output_tokens": REPLY_TOKENS}
    with bench.socket("/v1/realtime") as socket:
        item = {"type": "message", "role": "user", "content": content}
        socket.send(type="conversation.item.create", item=item)
        socket.send(type="response.create", response=response)
        return str(socket.until("response.output_text.done")[-1]["text"])


def _speech_in_python(bench: Bench, text: str) -> bytes:
    bench.engine.speak(text).save(path := bench.folder / "said.wav")
    return path.read_bytes()


def _speech_by_command(bench: Bench, text: str) -> bytes:
    bench.command("speak", "--output", path := bench.folder / "said.wav", stdin=text)
    return path.read_bytes()


def _speech_over_http(bench: Bench, text: str) -> bytes:
    body = {"input": text, "response_format": "wav"}
    return bench.http.post("/v1/audio/speech", json=body).content


def _was_said(bench: Bench, text: str, wav: bytes) -> bool:
    return is_transcript(text, bench.engine.transcribe(wav, language="en").text)


async def _turn_in_python(bench: Bench, recording: Recording) -> str:
    transcript = ""
    async with bench.engine.conversation() as conversation:
        await conversation.configure(Listening(detect_turns=False), conversation.replying)
        await conversation.hear(recording.samples)
        await conversation.commit()
        await conversation.respond()
        async for event in conversation.events():
            if isinstance(event, TurnCommitted):
                transcript = event.item.text
            if isinstance(event, ReplyAudio):
                break
    return transcript


def _turn_over_socket(bench: Bench, recording: Recording) -> str:
    session = {"type": "realtime", "audio": {"input": {"turn_detection": None}}}
    with bench.socket("/v1/realtime") as socket:
        socket.send(type="session.update", session=session)
        for packet in recording.packets:
            socket.send(type="input_audio_buffer.append", audio=packet)
        socket.send(type="input_audio_buffer.commit")
        socket.send(type="response.create")
        events = socket.until("response.output_audio.delta")
    return "".join(e["transcript"] for e in events if e["type"].endswith("transcription.completed"))


def features() -> Iterator[Feature[Any, Any]]:
    yield Feature(
        *("chat", 1, "sentences", _question, lambda _, __, reply: len(words(reply)) > 1),
        {
            "python": lambda b, text: "".join(b.engine.chat(text, max_tokens=REPLY_TOKENS)),
            "http": _chat_over_http,
            "socket": _chat_over_socket,
        },
    )
    yield Feature(
        *("speech", 1, "sentences", _prose, _was_said),
        {"python": _speech_in_python, "cli": _speech_by_command, "http": _speech_over_http},
    )
    yield Feature(
        *("voice-turn", 1, "sentences", record, was_heard),
        {"python": lambda b, r: b.run(_turn_in_python(b, r)), "socket": _turn_over_socket},
    )
