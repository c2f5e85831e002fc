"""Examples as the very tokens that the served model will be shown."""

from pathlib import Path

from quickturn.lab.distill.examples import Example
from quickturn.lab.distill.packing import Lesson
from quickturn.models.chat.chat_template import ChatTemplate
from quickturn.models.chat.llama import Llama
from quickturn.models.chat.local_chat import MAX_CHARACTERS_PER_TOKEN
from quickturn.models.chat.model import Message
from quickturn.models.translation.chat_translator import prompt
from quickturn.models.translation.translator import Pair
from quickturn.runtime.errors import InputError
from quickturn.text.sentences import shared_length

# Training keeps about 1 MB a token for SmolLM2-135M.
MAX_EXAMPLE_TOKENS = 2048


class Lessons:
    def __init__(self, untuned: Path, pair: Pair | None) -> None:
        self._model, self._pair = Llama(untuned, MAX_EXAMPLE_TOKENS, threads=1), pair
        self._template = ChatTemplate(self._model)

    def of(self, example: Example) -> Lesson | None:
        """None if it is too long, or the student's template refuses it."""
        asked, limit = example.messages, self._model.context_tokens
        if self._pair:
            asked = (Message("user", prompt(asked[-1].content, self._pair[1])),)
        whole = [*asked, Message("assistant", example.reply)]
        if sum(len(message.content) for message in whole) > MAX_CHARACTERS_PER_TOKEN * limit:
            return None
        try:
            tokens = self._template.tokens(whole, unfinished=True)
            reply_start = shared_length(self._template.tokens(asked), tokens)
        except InputError:
            return None
        tokens += self._model.tokenize(self._model.eos_text)
        return Lesson(tokens, reply_start) if len(tokens) < limit else None

    def close(self) -> None:
        self._model.close()
