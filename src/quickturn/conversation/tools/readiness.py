"""Loads what a tool will need in a turn ahead of it, and nothing that no tool needs."""

from datetime import date
from functools import partial

from quickturn.conversation.tools.arguments import parameters_of
from quickturn.conversation.tools.dates import spoken_date
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.matching import only_reads
from quickturn.conversation.tools.meaning import classifier_for
from quickturn.conversation.tools.tool import Tool
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.text.languages import base_code


async def load_parsers(tool: Tool, embeddings: TextEmbeddings) -> None:
    """Load the date parser and fit the classifiers, as far as a tool's form would use them."""
    kinds = {parameter.kind for parameter in parameters_of(tool)}
    if "date" in kinds:
        today = date.today()
        await in_daemon_thread(partial(spoken_date, today, today, embeddings.language))
    if "time" in kinds:
        await classifier_for("hours", embeddings)
    if tool.vectors:
        await classifier_for("questions", embeddings)
    if "person" in kinds or base_code(embeddings.language or "en") != "en":
        await classifier_for("names", embeddings)
    if not tool.run:  # a client's tools come with a request, which must not wait for more
        return
    await classifier_for("answers", embeddings)
    if kinds - {"request"}:
        await classifier_for("mentions", embeddings)
    if not only_reads(tool):
        await classifier_for("claims", embeddings)
