"""Removes the thoughts that a reasoning model writes before its answer, as the text streams."""

import re

# The last is gpt-oss, whose answer is the "final" channel.
_OPENERS = ("<think>", "<thinking>", "<thought>", "[THINK]", "<|channel>", "<|channel|>")
_CLOSERS = (
    "</think>",
    "</thinking>",
    "</thought>",
    "[/THINK]",
    "<channel|>",
    "final<|message|>",
    "assistantfinal",  # what is left of gpt-oss's marks on a server that skips special tokens
)
_CLOSER = re.compile("|".join(map(re.escape, _CLOSERS)))
_LONGEST_CLOSER = max(map(len, _CLOSERS))
_CHANNEL_ENDS = ("<|return|>", "<|end|>")


def closes_thought(text: str) -> bool:
    """Whether a text has the mark that ends a thought."""
    return bool(_CLOSER.search(text))


class ThoughtFilter:
    """Takes a reply's pieces and returns its answer's. Only the start of a reply is a thought."""

    def __init__(self, *, may_start_inside: bool = False) -> None:
        """`may_start_inside` is for a template that opens the thought itself, in the prompt."""
        self.has_thought = False
        self._may_be_inside = may_start_inside
        self._is_inside = False
        self._is_answering = False
        self._has_closed = False
        self._held = ""
        self._searched = 0

    def add(self, piece: str) -> str:
        """Take the next piece, and return the text that is known to be the answer."""
        self._held += piece
        while not self._is_answering:
            if not self._advance():
                return ""
        text = self._held
        self._held = ""
        return self._without_channel_end(text) if self._has_closed else text

    def note_thoughts_come_apart(self) -> None:
        """Note that the server sends the thoughts in a field of their own."""
        self.has_thought = True
        self._may_be_inside = False

    def rest(self, *, is_whole: bool) -> str:
        """Return what is still held back at the end, unless it is a thought."""
        if self._is_inside or (self._may_be_inside and not is_whole):
            self.has_thought = True
            return ""
        return self._held

    def _advance(self) -> bool:
        """Pass one mark, or find that the answer has begun. Return False to wait for more."""
        if self._is_inside or self._may_be_inside:
            return self._pass_thought()
        start = self._held.lstrip()
        opener = next((each for each in _OPENERS if start.startswith(each)), None)
        if opener:
            self._held = start.removeprefix(opener)
            self._is_inside = True
            return True
        if any(each.startswith(start) for each in _OPENERS):
            return False
        if self._has_closed:
            self._held = start
        self._is_answering = True
        return True

    def _pass_thought(self) -> bool:
        closer = _CLOSER.search(self._held, self._searched)
        if closer is None:
            self._searched = max(len(self._held) - _LONGEST_CLOSER, 0)
            if self._is_inside and self._held[: self._searched].strip():
                self.has_thought = True
            return False
        if self._held[: closer.start()].strip():
            self.has_thought = True
        self._held = self._held[closer.end() :]
        self._searched = 0
        self._is_inside = False
        self._may_be_inside = False
        self._has_closed = True
        return True

    def _without_channel_end(self, text: str) -> str:
        for mark in _CHANNEL_ENDS:
            text = text.replace(mark, "")
        start = text.rfind("<")
        if start >= 0 and any(mark.startswith(text[start:]) for mark in _CHANNEL_ENDS):
            self._held = text[start:]
            return text[:start]
        return text
