"""Runs a user's Python file that a setting names."""

import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

from quickturn.runtime.errors import InputError


def run_python_file(path: Path, kind: str) -> dict[str, object]:
    """Return the names that a Python file defines. Like a script, it can import its neighbours.

    `kind` is what the file is for, such as "assistant".
    """
    path = path.expanduser().absolute()
    if not path.is_file():
        raise InputError(f"There is no {kind} file {path}.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = f"quickturn_{kind}_{path.stem}"
    spec = spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec and spec.loader
    module = module_from_spec(spec)
    sys.modules[name] = module
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(_describe_load_error(path, error)) from None
    return vars(module)


def _describe_load_error(path: Path, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    where = f"{path}, line {lines[-1]}" if lines else str(path)
    if isinstance(error, InputError):
        cause = str(error)
    elif isinstance(error, SyntaxError) and "null bytes" in str(error):
        cause = "It seems to be UTF-16. Save it as UTF-8."
    else:
        cause = f"{type(error).__name__}: {error}"
    return f"Cannot load {where}. {cause}"
