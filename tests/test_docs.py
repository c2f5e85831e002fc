"""The manual names only what exists, and leaves out no setting or command."""

import fnmatch
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from quickturn.cli.commands import app
from quickturn.runtime.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def html(page):
    return MarkdownIt().enable("table").render(page.read_text("utf-8"))


def links(page):
    """List the file and the anchor of each local link and image."""
    found = []
    for target in re.findall(r'<(?:a href|img src)="([^":]+)"', html(page)):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        found.append((file.resolve(), anchor))
    return found


def anchors(page):
    """List the anchors of a page's headings, as GitHub spells them."""
    headings = re.findall(r"<h\d>(.*)</h\d>", html(page))
    return {re.sub(r"<.*?>|&\w+;|[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def first_cells(page):
    rows = re.findall(r"<tr>\s*<td>(.*)</td>", html(ROOT / "docs" / page))
    return {name for row in rows for name in re.findall(r"<code>(.*?)</code>", row)}


@every_page
def test_links_lead_somewhere(page):
    assert not [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@every_page
def test_source_files_that_are_named_exist(page):
    named = re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text("utf-8"))
    places = ROOT, ROOT / "src/quickturn"
    assert not [name for name in named if not any((place / name).exists() for place in places)]


def test_the_manual_names_every_benchmark_and_no_other():
    command = [sys.executable, "-m", "benchmarks", "--list"]
    *rows, _total = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    names = {row.split()[0] for row in rows}
    named = set()
    for page in PAGES:
        text = page.read_text("utf-8")
        assert "-m benchmarks." not in text, page.name
        for arguments in re.findall(r"-m benchmarks((?: '?[a-z][\w*-]*'?)+)", text):
            for pattern in arguments.replace("'", "").split():
                assert fnmatch.filter(names, pattern), f"{page.name} names {pattern}"
                named.update(fnmatch.filter(names, pattern))
    assert named == names


def test_the_readme_links_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert not [page.name for page in ROOT.glob("docs/*.md") if page.resolve() not in linked]


def test_every_setting_has_a_row():
    assert first_cells("settings.md") == set(Settings.model_fields)


def test_every_command_has_a_row():
    assert first_cells("cli.md") >= set(get_command(app).commands)
