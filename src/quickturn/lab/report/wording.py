"""How a report writes names and numbers, in its sentences and on its page."""

from datetime import UTC, datetime

from quickturn.runtime.record import Api

API_NAMES = {
    Api.VOICE: "Voice",
    Api.TYPED: "Typed turns",
    Api.CHAT: "Chat",
    Api.SPEECH: "Speech",
    Api.TRANSCRIPTION: "Transcription",
    Api.CAPTION: "Captions",
    Api.INTERPRETING: "Interpreting",
    Api.TRANSLATION: "Translation",
    Api.TYPING: "Live typing",
    Api.IMAGE: "Images",
    Api.DOCUMENT: "Documents",
}
# What the wait ends with, where that is not the whole reply.
FIRST_OUTPUTS = {
    Api.VOICE: "first sound",
    Api.SPEECH: "first sound",
    Api.CHAT: "first token",
    Api.TYPED: "first token",
}
PART_NAMES = {
    "network": "the network",
    "upload": "the upload",
    "queue": "the queue",
    "preprocess": "pre-processing",
    "inference": "the model",
    "postprocess": "post-processing",
    "turn_wait": "the wait for the end of speech",
    "recognition": "the recognition model",
    "turn_check": "the end-of-turn model",
    "lookup": "a tool's lookup",
    "model": "the chat model",
    "speech": "the speech model",
    "lip_sync": "lip-sync",
    "client": "the client",
    "server": "the server",
}


def duration(ms: float) -> str:
    """Format a time in milliseconds or seconds, to two or three digits."""
    if abs(ms) < 10:
        return f"{ms:.1f} ms".replace(".0 ", " ")
    if abs(ms) < 999.5:
        return f"{ms:.0f} ms"
    if abs(ms) < 100_000:
        return f"{ms / 1000:.3g} s"
    return f"{ms / 1000:,.0f} s"


def signed(ms: float) -> str:
    """Format a change of time, with its sign."""
    return f"{'-' if ms < 0 else '+'}{duration(abs(ms))}"


def percent(share: float) -> str:
    """Format a share from 0 to 1. It reads 0% or 100% only if it is exactly that."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    if 0 < share < 0.1 or 0.99 < share < 1:
        return f"{share:.1%}"
    return f"{share:.0%}"


def objective_value(value: float | None, unit: str) -> str:
    """Format an objective's figure, whose unit is ms or %."""
    if value is None:
        return "no answer"
    return duration(value) if unit == "ms" else percent(value / 100)


def size(size_bytes: float) -> str:
    """Format a size in kB or MB."""
    return f"{size_bytes / 1e6:,.1f} MB" if size_bytes >= 1e6 else f"{size_bytes / 1e3:,.0f} kB"


def money(amount: float) -> str:
    """Format an amount without a symbol, since the prices may be in any currency."""
    if amount >= 1 or not amount:
        return f"{amount:,.2f}"
    return f"{amount:.4f}" if amount >= 0.001 else f"{amount:.6f}"


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 call" and "2 calls"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def moment(time_s: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Format Unix time in this machine's zone."""
    return datetime.fromtimestamp(time_s, UTC).astimezone().strftime(form)
