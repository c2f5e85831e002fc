"""Phrases that are looked up across a network. Those that wait at one moment share a query."""

from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from quickturn.translation.memory.phrase_rows import Candidate, PhraseRows

_MOST_AT_ONCE = 1000

_Answer = Future[Sequence[Candidate]]


class Lookups:
    def __init__(self, phrases: PhraseRows) -> None:
        self._phrases = phrases
        self._waiting = deque[tuple[bytes, str, _Answer]]()
        self._thread = ThreadPoolExecutor(1, "quickturn-lookups")

    def ask(self, key: bytes, owner: str) -> _Answer:
        self._waiting.append((key, owner, answer := _Answer()))
        self._thread.submit(self._answer)
        return answer

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _answer(self) -> None:
        asked = defaultdict[str, list[tuple[bytes, _Answer]]](list)
        for _ in range(min(len(self._waiting), _MOST_AT_ONCE)):
            key, owner, answer = self._waiting.popleft()
            if answer.set_running_or_notify_cancel():
                asked[owner].append((key, answer))
        for owner, batch in asked.items():
            try:
                found = self._phrases.lookup_all([key for key, _ in batch], owner)
            except Exception as error:
                for _, answer in batch:
                    answer.set_exception(error)
            else:
                for key, answer in batch:
                    answer.set_result(found.get(key, ()))
