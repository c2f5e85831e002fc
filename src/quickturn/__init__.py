"""A local voice agent and translation server that answers at the speed of conversation."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from quickturn.conversation.assistant import Assistant
    from quickturn.conversation.call import Call
    from quickturn.conversation.tools.builtin import hang_up, transfer
    from quickturn.conversation.tools.faq import Faq
    from quickturn.conversation.tools.mcp_server import McpServer
    from quickturn.conversation.tools.tool import Ask, Say, action, lookup
    from quickturn.engine import Engine

# ONNX Runtime reports to Microsoft as it loads, before its own switch for that can be reached.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Ask",
    "Assistant",
    "Call",
    "Engine",
    "Faq",
    "McpServer",
    "Say",
    "action",
    "hang_up",
    "lookup",
    "transfer",
]

_MODULES = {
    "Ask": "quickturn.conversation.tools.tool",
    "Assistant": "quickturn.conversation.assistant",
    "Call": "quickturn.conversation.call",
    "Engine": "quickturn.engine",
    "Faq": "quickturn.conversation.tools.faq",
    "McpServer": "quickturn.conversation.tools.mcp_server",
    "Say": "quickturn.conversation.tools.tool",
    "action": "quickturn.conversation.tools.tool",
    "hang_up": "quickturn.conversation.tools.builtin",
    "lookup": "quickturn.conversation.tools.tool",
    "transfer": "quickturn.conversation.tools.builtin",
}


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that `quickturn --help` loads no model runtime."""
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
