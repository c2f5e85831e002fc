"""The keys of a telephone."""

KEYS = frozenset("0123456789*#ABCD")
MAX_KEYS = 32
