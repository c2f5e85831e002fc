"""The manual names only what exists, and leaves out no setting or command."""

import re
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
    targets = re.findall(r'<(?:a href|img src)="([^":]+)"', html(page))
    return [
        ((page.parent / file).resolve() if file else page.resolve(), anchor)
        for file, _, anchor in (target.partition("#") for target in targets)
    ]


def anchors(page):
    """As GitHub spells them."""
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
    text = page.read_text("utf-8")
    named = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    for module in re.findall(r"-m (benchmarks\.[\w.]*\w)", text):
        path = module.replace(".", "/")
        named.append(f"{path}/__main__.py" if (ROOT / path).is_dir() else f"{path}.py")
    places = ROOT, ROOT / "src/quickturn"
    assert not [name for name in named if not any((place / name).exists() for place in places)]


def test_the_readme_links_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert not [page.name for page in ROOT.glob("docs/*.md") if page.resolve() not in linked]


def test_every_setting_has_a_row():
    assert first_cells("settings.md") == set(Settings.model_fields)


def test_every_command_has_a_row():
    assert first_cells("cli.md") >= set(get_command(app).commands)
