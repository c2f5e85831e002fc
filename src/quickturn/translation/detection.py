"""The language of a message: its own words, weighed against what was to be expected."""

import asyncio
import hashlib
import math
import threading
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from cachetools import TTLCache

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.text import scripts
from quickturn.text.languages import CHINESE, NAMES, SIMPLIFIED, base_code, canonical
from quickturn.translation.evidence import Scores, Wording
from quickturn.translation.messages import Detection
from quickturn.translation.routes import Routes

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

SAMPLE_CHARACTERS = 400
MAX_CONVERSATIONS, CONVERSATION_TTL_S, REMEMBERED_MESSAGES = 20_000, 24 * 3600, 6

# Log odds that a language gains before the message is read.
WIDELY_USED = dict.fromkeys("ar de es fr hi id it ja ko nl pl pt ru th tr vi zh".split(), 2.0)
WIDELY_USED["en"] = 3.0
HAS_MODEL = 2.0
CONFIGURED = 2.0
IN_CONVERSATION = 5.0
# A doubtful message does not count as history, or a first guess would confirm itself.
REMEMBERED_FROM = 0.8
LISTED_FROM = 0.05


class Detector:
    def __init__(self, routes: Routes, settings: Settings) -> None:
        self._routes, self._cache = routes, settings.cache
        self._configured: list[str] = []
        for tag in settings.languages:
            with suppress(InputError):  # a language that only speech has
                self._configured.append(canonical(tag))
        self._histories: MutableMapping[bytes, tuple[str, ...]] = TTLCache(
            MAX_CONVERSATIONS, CONVERSATION_TTL_S
        )
        self._lock = threading.Lock()
        self._expected: Scores = {}
        self._identifier: LanguageIdentifier | None = None

    async def warm(self) -> "LanguageIdentifier":
        if not self._identifier:
            from quickturn.translation.identifier import load_identifier

            self._identifier = await asyncio.to_thread(load_identifier, self._cache)
        return self._identifier

    async def detect(
        self, text: str, context: str, conversation: str | None, owner: str, target: str = ""
    ) -> tuple[list[Detection], bool]:
        """The likeliest first, and whether the text had any words to go by.

        Both sides may share a conversation, so its messages in `target` say nothing of this one.
        """
        wording = Wording(text[:SAMPLE_CHARACTERS])
        history = [code for code in self._history(conversation, owner) if code != target]
        if context:
            [earlier, *_], telling = await self.detect(
                context[-SAMPLE_CHARACTERS:], "", None, owner
            )
            history += [earlier.language] * telling
        evidence = wording.by_script or {}  # empty for "ok", an emoji or a number
        if wording.needs_model:
            evidence = wording.scores(await self.warm())
        expected = self._expected or self._expect()
        scores = {code: score + expected[code] for code, score in evidence.items()} or {**expected}
        for age, code in enumerate(dict.fromkeys(map(base_code, reversed(history)))):
            if code in scores:
                scores[code] += IN_CONVERSATION / (1 + age / 2)
        top = max(scores.values())
        odds = {code: math.exp(score - top) for code, score in scores.items() if score > top - 12}
        total = sum(odds.values())
        ranked = sorted(odds, key=odds.__getitem__, reverse=True)
        found = [
            Detection(
                await self._script(wording.text, history) if code == "zh" else code,
                odds[code] / total,
            )
            for code in ranked
            if code == ranked[0] or odds[code] / total >= LISTED_FROM
        ]
        return found, bool(evidence)

    def note(self, found: Detection, conversation: str | None, owner: str) -> None:
        if conversation and found.confidence >= REMEMBERED_FROM:
            history = (*self._history(conversation, owner), found.language)
            with self._lock:
                self._histories[_key(conversation, owner)] = history[-REMEMBERED_MESSAGES:]

    def _history(self, conversation: str | None, owner: str) -> tuple[str, ...]:
        if not conversation:
            return ()
        with self._lock:
            return self._histories.get(_key(conversation, owner), ())

    def _expect(self) -> Scores:
        offered, configured = self._routes.languages(), set(map(base_code, self._configured))
        self._expected = {
            code: WIDELY_USED.get(code, 0)
            + HAS_MODEL * (code in offered)
            + CONFIGURED * (code in configured)
            for code in NAMES
        }
        return self._expected

    async def _script(self, text: str, history: Sequence[str]) -> str:
        await self._routes.load_scripts(SIMPLIFIED)
        usual = (code for code in [*reversed(history), *self._configured] if code in CHINESE)
        return scripts.chinese_script_of(text) or next(usual, SIMPLIFIED)


def _key(conversation: str, owner: str) -> bytes:
    """A digest, so that a long id takes no more room than a short one."""
    return hashlib.blake2b(ascii((conversation, owner)).encode(), digest_size=16).digest()
