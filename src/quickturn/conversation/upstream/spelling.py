"""Options and items in the Realtime protocol's words, as a client sends them."""

from quickturn.conversation.events import Item
from quickturn.conversation.options import Listening, Replying
from quickturn.conversation.upstream.link import RATE, Frame
from quickturn.models.chat import Tools
from quickturn.text.languages import base_code

_FORMAT = {"type": "audio/pcm", "rate": RATE}
_VERBATIM = "Say exactly the following, word for word, and nothing else:\n"


def session(listening: Listening, replying: Replying, tools: Tools) -> Frame:
    # Transcripts name the turns, and are what a tool's confirmation is checked against.
    transcription = {"model": "whisper-1"}
    if listening.language:
        transcription["language"] = base_code(listening.language)
    hearing = {"transcription": transcription, "turn_detection": _turn_detection(listening)}
    speaking = {"speed": replying.speed} | ({"voice": replying.voice} if replying.voice else {})
    audio = {"input": {"format": _FORMAT, **hearing}, "output": {"format": _FORMAT, **speaking}}
    return {"type": "realtime", "audio": audio, **response(replying, tools)}


def response(replying: Replying, tools: Tools) -> Frame:
    return {
        "instructions": replying.instructions,
        "output_modalities": ["audio" if replying.spoken else "text"],
        "max_output_tokens": replying.sampling.max_tokens or "inf",
        "tools": [{"type": "function", **spec.spelled()["function"]} for spec in tools.specs],
        "tool_choice": tools.choice,
    }


def verbatim(words: str, *, to_quickturn: bool) -> Frame:
    """The protocol has no way to dictate a reply, so other servers' models are asked."""
    asked = {"instructions": _VERBATIM + words, "tool_choice": "none", "max_output_tokens": "inf"}
    return {"quickturn": {"say": words}} if to_quickturn else asked


def item(it: Item) -> Frame:
    if call := it.call:
        named = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        return {"type": "function_call", **named}
    if it.role == "tool":
        return {"type": "function_call_output", "call_id": it.call_id, "output": it.text}
    part = {"type": "output_text" if it.role == "assistant" else "input_text", "text": it.text}
    return {"type": "message", "role": it.role, "content": [part]}


def _turn_detection(listening: Listening) -> Frame | None:
    if not listening.detect_turns:
        return None
    common = {"create_response": listening.respond, "interrupt_response": listening.barge_in}
    if listening.patience != 1:
        eagerness = "low" if listening.patience > 1 else "high"
        return {"type": "semantic_vad", "eagerness": eagerness, **common}
    wait = {} if listening.silence_ms is None else {"silence_duration_ms": listening.silence_ms}
    return {"type": "server_vad", "threshold": listening.threshold, **wait, **common}
