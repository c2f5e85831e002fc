"""What the source imports is declared, and a missing extra is named."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from quickturn import Engine
from quickturn.runtime.errors import EXTRAS, MissingExtraError

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
DISTRIBUTIONS = packages_distributions()

# Runs a command as if no extra were installed.
WITHOUT_EXTRAS = """
import sys
from quickturn.runtime.errors import EXTRAS
sys.modules.update(dict.fromkeys(" ".join(names for _, names in EXTRAS.values()).split()))
del sys.modules["h11"], sys.modules["markdown_it"]  # httpcore and rich bring these too
from quickturn.cli import main
main()
"""


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def imported_libraries():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_imported_library_is_declared_where_its_message_says():
    declared_in = {
        library: PROJECT["optional-dependencies"][extra]
        for extra, (_, libraries) in EXTRAS.items()
        for library in libraries.split()
    }
    undeclared = []
    for library in set(imported_libraries()) - sys.stdlib_module_names - {"quickturn"}:
        providers = set(map(canonicalize_name, DISTRIBUTIONS.get(library, [library])))
        if not providers & names(declared_in.get(library, PROJECT["dependencies"])):
            undeclared.append(library)
    assert undeclared == []


def without_extras(*arguments, folder):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, check=False)


def test_text_is_translated_without_any_extra(firefox_pair, tmp_path):
    flags = ["--from", "en", "--to", "pt", "--translator", firefox_pair]
    done = without_extras("translate", "Good morning.", *flags, folder=tmp_path)
    assert (done.stdout.strip(), done.stderr) == ("Bom dia.", "")


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("translate --from en --to pt --file a.docx", "documents"),
        ("translate --from en --to pt --file a.png", "documents"),
        ("memory import a.xlsx", "documents"),
        ("models compare any a.tsv --from en --to pt", "lab"),
        ("cluster --port 0", "cluster"),
    ],
)
def test_a_missing_extra_gets_one_line_that_names_it(arguments, extra, firefox_pair, tmp_path):
    for name in "a.docx", "a.png", "a.xlsx", "a.tsv":
        (tmp_path / name).write_bytes(b"PK\3\4")
    (tmp_path / "quickturn.toml").write_text(f"translator = '{firefox_pair}'")
    done = without_extras(*arguments.split(), folder=tmp_path)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert f"pip install 'quickturn[{extra}]'" in done.stderr


def test_a_job_names_the_extra_that_its_file_needs(firefox_pair, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    for name in [
        name for name in sys.modules if name.startswith("quickturn.documents.formats.pdf")
    ]:
        monkeypatch.delitem(sys.modules, name)
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.7")
    with (
        Engine(translator=str(firefox_pair), home=tmp_path) as engine,
        pytest.raises(MissingExtraError, match=r"quickturn\[documents\]"),
    ):
        engine.jobs.submit(tmp_path / "a.pdf", to="pt", source="en")
