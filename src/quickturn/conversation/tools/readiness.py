"""Loads what a tool will need in a turn ahead of it, and nothing that no tool needs."""

from functools import partial

from quickturn.conversation.tools.arguments import parameters_of
from quickturn.conversation.tools.dates import vocabulary_of
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.matching import only_reads
from quickturn.conversation.tools.meaning import classifier_for
from quickturn.conversation.tools.tool import Tool
from quickturn.runtime.tasks import in_daemon_thread


async def load_parsers(tool: Tool, embeddings: TextEmbeddings) -> None:
    """Load the date parser and fit the classifiers, as far as a tool's form would use them."""
    kinds = {parameter.kind for parameter in parameters_of(tool)}
    if "date" in kinds:
        await in_daemon_thread(partial(vocabulary_of, embeddings.language))
    if "person" in kinds:
        await classifier_for("names", embeddings)
    if not tool.run:  # a client's tools come with a request, which must not wait for more
        return
    await classifier_for("answers", embeddings)
    if kinds - {"request"}:
        await classifier_for("mentions", embeddings)
    if not only_reads(tool):
        await classifier_for("claims", embeddings)
