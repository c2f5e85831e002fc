"""Ids that say which replica holds what they name, so that a later request can be sent there."""

import re

_NAMED = re.compile(r"_at_([a-z0-9]+)")


def located(id: str, replica: str | None) -> str:
    """Add a replica's name to an id, if this server is one of several."""
    return f"{id}_at_{replica}" if replica else id


def replica_in(url: str) -> str | None:
    """Return the replica that an id in a URL names, if any."""
    found = _NAMED.search(url)
    return found[1] if found else None
