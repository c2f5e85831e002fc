"""The rest of a reply that another model began."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from quickturn.models.chat.model import ChatModel, Finish, Message, Sampling, Tools
from quickturn.runtime.scheduler import Priority
from quickturn.text.sentences import shared_length

ECHO_CHARACTERS = 16  # a shorter likeness to the reply's opening may be chance


async def continued(
    chat: ChatModel,
    messages: Sequence[Message],
    written: str,
    sampling: Sampling,
    urgency: Priority,
    tools: Tools,
) -> AsyncGenerator[str | Finish]:
    spent = chat.count_tokens(written)
    if sampling.max_tokens:
        if spent >= sampling.max_tokens:
            yield Finish("length", completion_tokens=spent)
            return
        sampling = replace(sampling, max_tokens=sampling.max_tokens - spent)
    # A token starts with its space, so a prompt that ends in one would derail the model.
    begun, seam = Message("assistant", written.rstrip(" "), unfinished=True), Seam(written)
    async with aclosing(chat.reply([*messages, begun], sampling, urgency, tools)) as pieces:
        async for piece in pieces:
            if text := seam.rest() if isinstance(piece, Finish) else seam.add(piece):
                yield text
            if isinstance(piece, Finish):
                read, count = max(piece.prompt_tokens - spent, 0), piece.completion_tokens + spent
                cached = min(piece.cached_tokens, read)
                yield Finish(piece.reason, read, count, cached, piece.calls)


class Seam:
    """Drops what a model repeats if it starts over, as small ones and some servers do."""

    def __init__(self, written: str) -> None:
        self._written, self._spaced = written.strip(), written.endswith(" ")
        self._held: str | None = ""  # None once the seam is passed

    def add(self, piece: str) -> str:
        if self._held is not None:
            self._held += piece
            return "" if self._written.startswith(self._held.strip()) else self.rest()
        if self._spaced:
            piece = piece.lstrip(" ")
            self._spaced = not piece
        return piece

    def rest(self) -> str:
        held, self._held = self._held or "", None
        bare = held.lstrip()
        same = shared_length(bare, self._written)
        if same == len(self._written):
            held = bare[same:]
        elif same >= ECHO_CHARACTERS:
            held = bare[max(bare.rfind(" ", 0, same + 1), 0) or same :] if bare[same:] else ""
        return self.add(held)
