"""A local voice agent and translation server that answers at the speed of conversation."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from quickturn.conversation.assistant import Assistant as Assistant
    from quickturn.conversation.tools.builtin import Faq, hang_up, transfer
    from quickturn.conversation.tools.mcp_server import McpServer as McpServer
    from quickturn.conversation.tools.tool import Call as Call
    from quickturn.conversation.tools.tool import Say as Say
    from quickturn.conversation.tools.tool import action, lookup
    from quickturn.engine import Engine as Engine

# ONNX Runtime reports to Microsoft as it loads, before its own switch for that can be reached.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "Assistant": "conversation.assistant",
    "Call": "conversation.tools.tool",
    "Engine": "engine",
    "Faq": "conversation.tools.faq",
    "McpServer": "conversation.tools.mcp_server",
    "Say": "conversation.tools.tool",
    "action": "conversation.tools.functions",
    "hang_up": "conversation.tools.endings",
    "lookup": "conversation.tools.functions",
    "transfer": "conversation.tools.endings",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    # Imported on demand, so that `quickturn --help` does not load the model runtimes.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
