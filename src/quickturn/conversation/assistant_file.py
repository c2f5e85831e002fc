"""Loads the assistant that the `assistant` setting gives, as a Python file or as a section."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from quickturn.conversation.assistant import Assistant
from quickturn.conversation.tools.builtin import hang_up, transfer
from quickturn.conversation.tools.faq import Faq
from quickturn.conversation.tools.mcp_server import McpServer
from quickturn.conversation.tools.tool import is_decorated
from quickturn.runtime.errors import InputError, describe_invalid
from quickturn.runtime.python_files import run_python_file

_SECTION_FIELDS = {field.name for field in fields(Assistant) if field.init} - {"tools"}


class _AssistantSection(BaseModel):
    """The `[assistant]` section of the settings file."""

    model_config = ConfigDict(extra="allow")  # the fields of `Assistant`, which checks them itself

    # These become its tools.
    functions: Path | None = None
    faq: Path | Faq | None = None
    mcp: list[McpServer] = []
    transfer: str | None = None
    hang_up: bool = False


def load_assistant(setting: Path | dict[str, Any], title: str = "assistant") -> Assistant:
    """Build the assistant of a section of the settings file, or find the one in a Python file."""
    if isinstance(setting, dict):
        return _from_section(setting, title)
    found = {value for value in _values_in(setting) if isinstance(value, Assistant)}
    if len(found) != 1:
        raise InputError(f"{setting} must define one Assistant, and defines {len(found)}.")
    return found.pop()


def _from_section(given: dict[str, Any], title: str) -> Assistant:
    try:
        section = _AssistantSection.model_validate(given)
    except ValidationError as error:
        problem = describe_invalid(error, index=-1)  # for `faq`, the first is that it is no path
        is_unknown = problem.kind in ("extra_forbidden", "unexpected_keyword_argument")
        cause = "there is no such setting" if is_unknown else problem.cause
        name = ".".join(str(step) for step in (title, *problem.path) if step != "Faq")
        raise InputError(f"Bad setting '{name}': {cause}.") from None
    others = section.model_extra or {}
    if unknown := sorted(others.keys() - _SECTION_FIELDS):
        raise InputError(f"Bad setting '{title}.{unknown[0]}': there is no such setting.")
    return Assistant(tools=_tools_of(section), **others)


def _tools_of(section: _AssistantSection) -> list[Any]:
    tools: list[Any] = []
    if section.functions:
        functions = [value for value in _values_in(section.functions) if is_decorated(value)]
        if not functions:
            raise InputError(f"{section.functions} has no function with @lookup or @action.")
        tools += dict.fromkeys(functions)  # one may have two names
    if section.faq:
        tools.append(section.faq if isinstance(section.faq, Faq) else Faq(section.faq))
    tools += section.mcp
    if section.transfer:
        tools.append(transfer(section.transfer))
    if section.hang_up:
        tools.append(hang_up())
    return tools


def _values_in(path: Path) -> list[object]:
    return list(run_python_file(path, "assistant").values())
