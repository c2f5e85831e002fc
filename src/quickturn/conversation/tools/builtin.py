"""The built-in tools that end the assistant's part in a call: `transfer` and `hang_up`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from quickturn.conversation.call import Call
from quickturn.conversation.events import HungUp, Transferred
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.phrases import phrases_for
from quickturn.conversation.tools.tool import OpenedTools, Say, Tool, as_texts
from quickturn.models.chat import ToolSpec
from quickturn.runtime.errors import InputError


@dataclass(frozen=True)
class CallEnding:
    """The source of a tool that says some last words, and then ends the assistant's part."""

    event: Transferred | HungUp
    words: str | None  # None is the stock phrase
    examples: tuple[str, ...]  # beside the stock ones

    async def open(self, embeddings: TextEmbeddings) -> OpenedTools:
        phrases = phrases_for(embeddings.language)
        hangs_up = isinstance(self.event, HungUp)
        stock = phrases.hang_up if hangs_up else phrases.transfer
        words = self.words or stock.words

        async def run(arguments: Mapping[str, Any], call: Call) -> Say:
            return Say(words, self.event)

        tool = Tool(
            ToolSpec("hang_up" if hangs_up else "transfer", stock.description),
            run,
            revocable=hangs_up,
            examples=(*stock.examples, *self.examples),
            phrases=(words,),
        )
        return OpenedTools([tool])


def transfer(to: str, *, say: str | None = None, examples: Sequence[str] = ()) -> CallEnding:
    """Make a tool that puts the caller through. Neither they nor the model can change `to`."""
    if not (isinstance(to, str) and to.strip()):
        raise InputError("transfer needs a telephone number, a SIP address or a label.")
    return CallEnding(Transferred(to), say, as_texts(examples))


def hang_up(*, say: str | None = None, examples: Sequence[str] = ()) -> CallEnding:
    """Make a tool that says goodbye and ends the call, unless the caller talks over it."""
    return CallEnding(HungUp(), say, as_texts(examples))
