"""What the command says of each file that it has translated, and the review list as a table."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from quickturn.documents.messages import TranslatedFile
from quickturn.documents.review import Review, ReviewItem
from quickturn.text.tables import write_table

SHOWN_ITEMS = 10
SHOWN_CHARACTERS = 70


def describe_result(input: Path, translated: TranslatedFile) -> Iterator[str]:
    """Yield the lines that say where a translation went, and what in it needs a look."""
    review = translated.review
    if review.already_in_target:
        remark = f"it was in {translated.target} already"
    elif not translated.characters:
        remark = "nothing to translate" if review.kept or review.kept_columns else "no text"
    else:
        remark = f"{translated.source} to {translated.target}"
    details = list(_details(review))
    if translated.path:
        yield f"Wrote {translated.path} ({remark})."
    elif details or review.already_in_target or not translated.characters:
        yield f"Read {input} ({remark})."
    for line in details:
        yield f"  {line}"


def _details(review: Review) -> Iterator[str]:
    if review.translated_columns:
        yield f"Columns translated: {', '.join(review.translated_columns)}."
    if review.kept_columns:
        yield f"Columns left alone: {', '.join(review.kept_columns)}."
    if review.kept_header:
        yield "The header was left alone, since the table has a key column."
    if review.kept:
        yield f"Existing translations kept: {review.kept:,}."
    if review.items:
        yield (
            f"To review: {review.in_doubt:,} in doubt, {review.untranslated:,} untranslated, "
            f"{review.repaired:,} repaired."
        )
    for item in review.items[:SHOWN_ITEMS]:
        yield f"- {_describe_item(item)}"
    if len(review.items) > SHOWN_ITEMS:
        yield f"- and {len(review.items) - SHOWN_ITEMS:,} more. --review saves them all."


def _describe_item(item: ReviewItem) -> str:
    text = " ".join(item.text.split())
    if len(text) > SHOWN_CHARACTERS:
        text = text[: SHOWN_CHARACTERS - 1] + "…"
    place = f"{item.place}: " if item.place else ""
    return f'{place}"{text}" ({item.kind.replace("_", " ")}) {item.reason}'


def review_table(reviews: Iterable[tuple[Path, str, Review]]) -> bytes:
    """Return a CSV file of the items of some reviews, each given with its input and its target."""
    rows = [("file", "target", "place", "kind", "reason", "text", "translation")]
    for path, target, review in reviews:
        for item in review.items:
            found = (item.place, item.kind, item.reason, item.text, item.translation)
            rows.append((str(path), target, *found))
    return write_table(rows)
