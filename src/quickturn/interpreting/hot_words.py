"""What the glossaries mean to an interpreter. Both functions block on the database."""

from collections.abc import Sequence

from quickturn.interpreting.options import Interpreting
from quickturn.runtime.errors import InputError
from quickturn.text.languages import base_code
from quickturn.translation.memory import Memory
from quickturn.translation.memory.entries import Pair

MAX_TERMS = 200  # a recogniser has room for far fewer


def hot_words(memory: Memory, options: Interpreting, languages: Sequence[str]) -> list[str]:
    """Terms that may be spoken: the named glossary's, and then the default ones'."""
    named = [memory.glossary(options.glossary, options.owner)] if options.glossary else []
    if named and not any(_applies(pair, options, languages) for pair in named[0].pairs):
        message = f"The glossary '{named[0].name}' has no terms for these languages."
        raise InputError(message, code="glossary_pair_mismatch")
    terms: list[str] = []
    for glossary in named + [g for g in memory.glossaries(options.owner) if g.default]:
        for pair in glossary.pairs:
            if len(terms) < MAX_TERMS and _applies(pair, options, languages):
                entries = memory.glossary_entries(glossary.id, options.owner, pair)
                terms += (entry.text for entry in entries[:MAX_TERMS])
    # It spells plain words well enough without help, so names and codes go first.
    return sorted(terms, key=str.islower)


def glossary_for(memory: Memory, options: Interpreting, source: str, target: str) -> str | None:
    """The named one, unless it is only for another direction."""
    if not options.glossary:
        return None
    pairs = memory.glossary(options.glossary, options.owner).pairs
    return options.glossary if _bases((source, target)) in map(_bases, pairs) else None


def _applies(pair: Pair, options: Interpreting, languages: Sequence[str]) -> bool:
    source, target = _bases(pair)
    if languages and source not in map(base_code, languages):
        return False
    return base_code(options.target_of(source) or target) == target


def _bases(pair: Pair) -> Pair:
    return base_code(pair[0]), base_code(pair[1])
