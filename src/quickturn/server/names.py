"""A client's model and voice names only ever select among ours. None of them reaches a loader."""

from quickturn.models.lineup.lineup import Lineup


def listed_voice(models: Lineup, name: str | None) -> str | None:
    """Any other name, such as OpenAI's `alloy`, gets the default voice."""
    return name if name in models.voices()[1:] else None


def chat_model(models: Lineup) -> str:
    others = (model.id for model in models.in_use() if model.job == "chat")
    return models.chat_id() or next(others, "quickturn")
