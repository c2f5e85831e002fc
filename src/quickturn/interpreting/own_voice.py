"""Drops our own words from the captions, where some of their echo gets past the echo remover.

Between two languages, one sentence heard back would be translated to and fro for ever.
"""

from collections import deque
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from quickturn.stt.captions import Caption
from quickturn.text.languages import base_code
from quickturn.text.sentences import folded_words

LATEST_ECHO_S = 1.0  # the network, the player's buffer and the room
MATCHED_SHARE = 0.6
COMPARED_TOKENS = 8


@dataclass
class Said:
    tokens: list[str]
    language: str
    start_s: float
    end_s: float


class OwnVoice:
    def __init__(self) -> None:
        self._said = deque[Said](maxlen=32)
        self._recent: list[str] = []  # of the utterance that is being heard

    def begin(self, text: str, language: str, start_s: float) -> Said:
        """The caller moves `end_s` on as the audio goes out."""
        self._said.append(said := Said(folded_words(text), base_code(language), start_s, start_s))
        return said

    def remove(self, caption: Caption) -> Caption:
        start_s = caption.committed[0].start_s if caption.committed else caption.heard_s - 1
        committed = folded_words(caption.text)
        heard = (self._recent + committed + folded_words(caption.tentative))[-COMPARED_TOKENS:]
        self._recent = [] if caption.utterance_ended else self._recent + committed
        del self._recent[:-COMPARED_TOKENS]
        ours = [said for said in self._said if said.language == caption.language]
        if not any(said.start_s - 0.5 <= start_s <= said.end_s + LATEST_ECHO_S for said in ours):
            return caption
        lately = [token for said in ours if said.end_s > start_s - 8 for token in said.tokens]
        blocks = SequenceMatcher(None, heard, lately, autojunk=False).get_matching_blocks()
        if not heard or sum(block.size for block in blocks) < MATCHED_SHARE * len(heard):
            return caption
        return replace(caption, committed=(), tentative="")
