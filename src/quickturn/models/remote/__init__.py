"""Models on other servers: OpenAI-compatible chat and speech, DeepL and LibreTranslate."""

from quickturn.models.remote.chat import RemoteChat
from quickturn.models.remote.connection import RemoteConnection, RemoteFailure, RemoteTimeout
from quickturn.models.remote.translator import RemoteTranslator

__all__ = ["RemoteChat", "RemoteConnection", "RemoteFailure", "RemoteTimeout", "RemoteTranslator"]
