"""The built-in tools that end the assistant's part in a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from quickturn.conversation.events import HungUp, Transferred
from quickturn.conversation.tools.meanings import Meanings
from quickturn.conversation.tools.stock import phrases_for
from quickturn.conversation.tools.tool import Call, Opened, Say, Tool, listed
from quickturn.models.chat import ToolSpec
from quickturn.runtime.errors import InputError


@dataclass(frozen=True)
class _Ending:
    event: Transferred | HungUp
    words: str | None
    examples: tuple[str, ...]

    async def open(self, meanings: Meanings) -> Opened:
        stock = phrases_for(meanings.language)
        name, words, (description, *examples) = (
            ("hang_up", stock.goodbye, stock.hang_up)
            if isinstance(self.event, HungUp)
            else ("transfer", stock.transferring, stock.transfer)
        )

        async def run(_: Mapping[str, Any], __: Call) -> Say:
            return Say(self.words or words, self.event)

        spec = ToolSpec(name, description)
        examples += self.examples
        tool = Tool(
            spec,
            run,
            revocable=isinstance(self.event, HungUp),
            examples=tuple(examples),
            phrases=(self.words or words,),
        )
        return Opened([tool])


def transfer(to: str, *, say: str | None = None, examples: Sequence[str] = ()) -> _Ending:
    """Put the caller through to a person. Neither the caller nor the model can change `to`."""
    if not (isinstance(to, str) and to.strip()):
        raise InputError("transfer needs a telephone number, a SIP address or a label.")
    return _Ending(Transferred(to), say, listed(examples))


def hang_up(*, say: str | None = None, examples: Sequence[str] = ()) -> _Ending:
    return _Ending(HungUp(), say, listed(examples))
