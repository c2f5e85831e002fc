"""Which pairs of languages the `translator` setting offers, and which of them to load at start."""

from collections.abc import Collection
from itertools import permutations

from quickturn.models.layouts import marian_models, tuned_pair
from quickturn.models.store import ModelStore
from quickturn.models.store.sources import disk_path, firefox_pair
from quickturn.models.translator import Pair
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.text.languages import base_code

OWN_CHAT = "llm"  # as `translator`: the engine's chat model
PIVOT = "en"
# With no languages set: Chinese and English, or if those cannot be loaded, English to German.
FIRST_PAIRS = ([("zh", "en"), ("en", "zh")], [("en", "de")])


def is_url(name: str | None) -> bool:
    """Whether a model's name is the address of another server."""
    return (name or "").lower().startswith(("http://", "https://"))


def is_external(name: str | None) -> bool:
    """Whether a model's name is a URL, or a name in a Python file such as `speech.py:Ears`."""
    return is_url(name) or (name or "").rpartition(":")[0].endswith(".py")


def is_chat_address(name: str | None) -> bool:
    """Whether a `translator` name means the engine's own chat model or a remote one."""
    return name == OWN_CHAT or is_url(name)


def warms_translation(settings: Settings) -> bool:
    """Whether the settings call for a translator to be loaded at start."""
    return settings.only == "translate" or bool(settings.translator and settings.only != "talk")


def offered_pairs(named: str | None, store: ModelStore) -> dict[Pair, str | None] | None:
    """Map each pair on offer to the model name to load, or to None to let the catalog choose.

    The result is None for a model that takes any pair, or that has yet to be downloaded.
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
        from quickturn.models.t5 import T5Config  # it loads ONNX Runtime and SentencePiece

        return dict.fromkeys(T5Config.read(store.path(named)).prefixes, named) or None
    return None


def starting_pairs(
    named: str | None, languages: tuple[str, ...], store: ModelStore
) -> list[list[Pair]]:
    """Return the groups of pairs to load at start, in order of preference.

    A group will do if any of its pairs loads. A pair that is not on offer is replaced by its two
    legs through English.
    """
    offered = offered_pairs(named, store)
    codes = list(dict.fromkeys(map(base_code, languages)))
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
    """Word the error for a pair that no model translates, listing those that are on offer."""
    targets_by_source: dict[str, list[str]] = {}
    for source, target in sorted(offered):
        targets_by_source.setdefault(source, []).append(target)
    groups = []
    only_into_pivot = []
    for source, targets in targets_by_source.items():
        if targets == [PIVOT]:
            only_into_pivot.append(source)
        else:
            groups.append(f"{source} to {', '.join(targets)}")
    if only_into_pivot:
        groups.append(f"{', '.join(only_into_pivot)} to {PIVOT}")
    return (
        f"No model translates {pair[0]} to {pair[1]}. There are: {'; '.join(groups)}. "
        "Name a model that has it, or a chat model, with --translator."
    )
