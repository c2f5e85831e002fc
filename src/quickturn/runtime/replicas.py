"""Ids that say which replica holds what they name, so that a later request can be sent there."""

import re

_NAMED = re.compile(r"_at_([a-z0-9]+)")


def located(id: str, replica: str | None) -> str:
    return f"{id}_at_{replica}" if replica else id


def replica_in(url: str) -> str | None:
    return found[1] if (found := _NAMED.search(url)) else None
