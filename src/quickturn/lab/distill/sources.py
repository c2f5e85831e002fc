"""Examples from wherever a recipe says: logs, recordings, or a pair's memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing

from quickturn.lab.distill.examples import Example, distinct
from quickturn.lab.distill.logs import read_log
from quickturn.lab.distill.recipe import Recipe
from quickturn.models.chat.model import Message
from quickturn.routing import recording
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.text.languages import SIMPLIFIED, TRADITIONAL
from quickturn.text.scripts import to_chinese_script
from quickturn.translation.memory import Memory
from quickturn.translation.memory.entries import SHARED


def gather(
    recipe: Recipe, settings: Settings, owners: Sequence[str], skipped: Counter[str]
) -> list[Example]:
    """Distinct and redacted, oldest first. `owners` are those of the server's API keys."""
    if not (recipe.logs or recipe.recordings or recipe.pair):
        raise InputError("Say what to learn from: --log FILE, --recordings, or --from and --to.")
    files = list(recipe.logs)
    if recipe.recordings:
        if len(owners) > 1 and not recipe.all_keys:
            raise InputError(
                "Recordings mix the text of all API keys, and a model can repeat it to any of "
                "them. Pass --all-keys to accept that."
            )
        task, folder = (
            "translation" if recipe.pair else "chat",
            recording.recordings_folder(settings),
        )
        if not (recorded := sorted(folder.glob(f"{task}-*.jsonl"))):
            raise InputError(
                f"There are no {task} recordings in {folder}. "
                "A server with a remote makes them once record_remote is set."
            )
        files += recorded
    examples = [example for file in files for example in read_log(file, recipe.pair, skipped)]
    if recipe.source and recipe.target:  # last, so that a correction replaces a recording
        with closing(Memory(settings)) as memory:
            for owner in owners if recipe.all_keys and owners else [SHARED]:
                examples += _remembered(memory, recipe.source, recipe.target, owner, skipped)
    kept = distinct(examples)
    if recipe.redact:
        kept = distinct(example.redacted() for example in kept)
    skipped["duplicates"] += len(examples) - len(kept)
    filled = [whole for example in kept if (whole := example.filled_in())]
    skipped["with a masked detail in the reply alone"] += len(kept) - len(filled)
    return filled


def _remembered(
    memory: Memory, source: str, target: str, owner: str, skipped: Counter[str]
) -> Iterator[Example]:
    """A line at a time and in Simplified Chinese, as a translator is asked."""
    for entry in memory.entries(source, target, owner):
        sides = (source, entry.text), (target, entry.translation)
        texts = (
            to_chinese_script(t, SIMPLIFIED) if code == TRADITIONAL else t for code, t in sides
        )
        lines, translated = ([*filter(None, map(str.strip, t.splitlines()))] for t in texts)
        if len(lines) != len(translated):
            skipped["with unequal numbers of lines"] += 1
            continue
        for line, translation in zip(lines, translated, strict=True):
            yield Example((Message("user", line),), translation)
