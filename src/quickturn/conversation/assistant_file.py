"""An assistant from the `assistant` setting: a Python file, or a section of the settings file."""

import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from quickturn.conversation.assistant import Assistant
from quickturn.conversation.tools.builtin import Faq, hang_up, transfer
from quickturn.conversation.tools.mcp_server import McpServer
from quickturn.conversation.tools.tool import is_declared
from quickturn.runtime.errors import InputError


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: Any = None
    voice: Any = None
    language: Any = None
    fillers: Any = None
    greeting: Any = ""
    apology: Any = None
    prefetch: Any = None
    drafts_with_data: Any = False
    patience: Any = None

    functions: Path | None = None
    faq: Path | Faq | None = None
    mcp: list[McpServer] = []
    transfer: str | None = None
    hang_up: bool = False


def load_assistant(setting: Path | dict[str, Any]) -> Assistant:
    if isinstance(setting, dict):
        return _from_section(setting)
    found = {value for value in _run(setting) if isinstance(value, Assistant)}
    if len(found) != 1:
        raise InputError(f"{setting} must define one Assistant, and defines {len(found)}.")
    return found.pop()


def _from_section(given: dict[str, Any]) -> Assistant:
    try:
        section = _Section.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[-1]
        unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        cause = "there is no such setting" if unknown else problem["msg"]
        name = ".".join(str(step) for step in ("assistant", *problem["loc"]) if step != "Faq")
        raise InputError(f"Bad setting '{name}': {cause}.") from None
    tools: list[Any] = []
    if section.functions:
        tools += dict.fromkeys(filter(is_declared, _run(section.functions)))
        if not tools:
            raise InputError(f"{section.functions} has no function with @lookup or @action.")
    if section.faq:
        tools.append(section.faq if isinstance(section.faq, Faq) else Faq(section.faq))
    tools += section.mcp
    tools += [transfer(section.transfer)] if section.transfer else []
    tools += [hang_up()] if section.hang_up else []
    own = section.model_dump(exclude={"functions", "faq", "mcp", "transfer", "hang_up"})
    return Assistant(tools=tools, **own)


def _run(path: Path) -> list[object]:
    """The values that a Python file defines. Like a script, it can import its neighbours."""
    if not (path := path.expanduser().absolute()).is_file():
        raise InputError(f"There is no assistant file {path}.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec = spec_from_loader(
        name := f"quickturn_assistant_{path.stem}", SourceFileLoader(name, str(path))
    )
    assert spec and spec.loader
    sys.modules[name] = module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and "null bytes" in cause:
            cause = "It seems to be UTF-16. Save it as UTF-8."
        raise InputError(f"Cannot load {path}{''.join(lines[-1:])}. {cause}") from None
    return list(vars(module).values())
