"""How a client says that a request is private, which is the same on every route."""

from collections.abc import Mapping

_NO = ("", "0", "false", "no", "off", "none")
_NESTED = ("session", "response", "quickturn")  # the Realtime protocol's objects, and our own
_DEPTH = 2


def means_private(value: object) -> bool:
    """Read the value of a header, a query or a field. Anything but a plain no is a yes."""
    if isinstance(value, list):  # a field that is repeated
        return any(map(means_private, value))
    return str(value).lower() not in _NO


def asks_for_privacy(fields: object, depth: int = _DEPTH) -> bool:
    """Whether a body, a form, a session or an event has the field `private`."""
    if not isinstance(fields, Mapping):
        return False
    nested = [fields.get(name) for name in _NESTED] if depth else []
    return means_private(fields.get("private")) or any(
        asks_for_privacy(each, depth - 1) for each in nested
    )
