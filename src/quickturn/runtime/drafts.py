"""Early work, and the gate that lets it out only if its input turned out to be final."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar


class Draft(Protocol):
    """Work that started before its input was final, and can be dropped."""

    def cancel(self) -> object: ...


D = TypeVar("D", bound=Draft)


class DraftGate(Generic[D]):
    """Holds one draft, tagged with the revision of the input that it was made from.

    A revision is any value that is equal only for equal inputs.
    """

    def __init__(self) -> None:
        self._held: tuple[object, D] | None = None

    def hold(self, revision: object, start: Callable[[], D]) -> D:
        """Keep the draft of this revision, or drop a stale one and start afresh."""
        if self._held is None or self._held[0] != revision:
            self.drop()
            self._held = (revision, start())
        return self._held[1]

    def release(self, revision: object, start: Callable[[], D]) -> D:
        """Hand over the work for the final revision, started now if no draft matches it."""
        draft = self.hold(revision, start)
        self._held = None
        return draft

    def drop(self) -> None:
        """Cancel the draft that is held, if any."""
        if self._held:
            self._held[1].cancel()
        self._held = None
