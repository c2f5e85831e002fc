"""Which pairs of languages the settings offer, and which of them to load at start."""

from collections.abc import Collection
from itertools import permutations

from quickturn.models.layouts import marian_models, tuned_pair
from quickturn.models.store import ModelStore
from quickturn.models.store.sources import disk_path, firefox_pair
from quickturn.models.t5 import T5Config
from quickturn.models.translator import Pair
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.text.languages import base_code

OWN_CHAT = "llm"  # as `translator`: the engine's chat model
PIVOT = "en"
# With no languages set, the first of these that can be loaded. T5 stands in for the second.
FIRST_PAIRS = ([("zh", "en"), ("en", "zh")], [("en", "de")])


def is_url(name: str | None) -> bool:
    return (name or "").lower().startswith(("http://", "https://"))


def is_chat_address(name: str | None) -> bool:
    """Whether it names a chat model that the store knows nothing of."""
    return name == OWN_CHAT or is_url(name)


def warms_translation(settings: Settings) -> bool:
    return settings.only == "translate" or bool(settings.translator and settings.only != "talk")


def offered_pairs(named: str | None, store: ModelStore) -> dict[Pair, str | None] | None:
    """For each pair, the name to load, or None to let the catalog choose.

    It is None as a whole for a model that takes any pair, or that has yet to be downloaded.
    """
    entries = [entry for entry in store.entries("translation") if named in (None, entry.id)]
    if entries or named is None:
        return {pair: named for entry in entries for pair in entry.pairs}
    if is_chat_address(named):
        return None
    if pair := firefox_pair(named) or tuned_pair(disk_path(named)):
        return {pair: named}
    if files := marian_models(disk_path(named)):
        return {pair: str(file) for pair, file in files.items()}
    if store.is_cached(named) and store.job(named) == "translation":
        return dict.fromkeys(T5Config.read(store.path(named)).prefixes, named) or None
    return None


def starting_pairs(
    named: str | None, languages: tuple[str, ...], store: ModelStore
) -> list[list[Pair]]:
    """Sets of pairs in order of preference: a set will do if any of its pairs loads."""
    offered, codes = offered_pairs(named, store), list(dict.fromkeys(map(base_code, languages)))
    if not codes:
        return [list(offered)] if named and offered else list(FIRST_PAIRS)
    wanted = list(permutations(codes if len(codes) > 1 else {*codes, PIVOT}, 2))
    if offered is None:
        return [wanted[:1]] if wanted else list(FIRST_PAIRS)
    legs = wanted.copy()
    for source, target in wanted:
        if (source, target) not in offered:
            legs += [(source, PIVOT), (PIVOT, target)]
    if pairs := [pair for pair in dict.fromkeys(legs) if pair in offered]:
        return [pairs]
    if not wanted:
        return starting_pairs(named, (), store)
    raise InputError(describe_missing(wanted[0], offered))


def describe_missing(pair: Pair, offered: Collection[Pair]) -> str:
    targets: dict[str, list[str]] = {}
    for source, target in sorted(offered):
        targets.setdefault(source, []).append(target)
    into_pivot = [source for source in targets if targets[source] == [PIVOT]]
    groups = [f"{s} to {', '.join(targets[s])}" for s in targets if s not in into_pivot]
    groups += [f"{', '.join(into_pivot)} to {PIVOT}"] if into_pivot else []
    return (
        f"No model translates {pair[0]} to {pair[1]}. There are: {'; '.join(groups)}. "
        "Name a model that has it, or a chat model, with --translator."
    )
