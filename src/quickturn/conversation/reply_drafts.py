"""The draft of a turn's reply, and how thrifty to be with drafts that cost a remote request."""

from collections.abc import Callable, Sequence

from quickturn.conversation.options import Replying
from quickturn.conversation.reply import LocalReply
from quickturn.models.chat import Message
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.settings import RemoteDrafts
from quickturn.text.sentences import WORD


class ReplyDrafts:
    """Holds the draft of the next reply.

    Under the policy "likely", the same words never get a second draft: one outlives a sound that
    adds no word, and a change of punctuation.
    """

    def __init__(self, policy: RemoteDrafts) -> None:
        self.policy = policy
        self._is_thrifty = policy != "always"
        self._gate: DraftGate[LocalReply] = DraftGate()
        self._word_count = 0  # of the turn that the draft answers

    def hold(
        self, prompt: Sequence[Message], options: Replying, start: Callable[[], LocalReply]
    ) -> None:
        """Keep the draft of this prompt, or drop a stale one and start afresh."""
        self._word_count = len(_words(prompt[-1].content))
        self._gate.hold(self._revision(prompt, options), start)

    def release(
        self, prompt: Sequence[Message], options: Replying, start: Callable[[], LocalReply]
    ) -> LocalReply:
        """Hand over the reply to the final prompt, started now if no draft matches it."""
        return self._gate.release(self._revision(prompt, options), start)

    def drop(self) -> None:
        """Cancel the draft, if there is one."""
        self._gate.drop()

    def note_speech(self) -> None:
        """Note that the caller has gone on after a pause, perhaps with only a breath."""
        if not self._is_thrifty:
            self.drop()

    def note_words(self, text: str) -> None:
        """Take the turn's latest transcript."""
        if self._is_thrifty and len(_words(text)) > self._word_count:
            self.drop()

    def note_client_ends_turns(self) -> None:
        """Make no more costly drafts, as our pauses say little about when this client commits."""
        if self._is_thrifty:
            self.policy = "off"

    def _revision(self, prompt: Sequence[Message], options: Replying) -> object:
        if self._is_thrifty and prompt and prompt[-1].role == "user":
            return prompt[:-1], _words(prompt[-1].content), options
        return prompt, options


def _words(text: str) -> list[str]:
    return WORD.findall(text.casefold())
