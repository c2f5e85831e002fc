import subprocess
import sys
from pathlib import Path

import pytest

from tests.translating import T5

LETTER = "Good morning.\r\n\r\n  - The café costs 5 €.\r\n"


@pytest.fixture
def translate(command, firefox_pair, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUICKTURN_HOME", str(tmp_path.with_suffix(".home")))
    monkeypatch.setenv("QUICKTURN_TRANSLATOR", str(firefox_pair))
    return lambda *arguments, **named: command("translate", "--to", "pt", *arguments, **named)


def test_an_argument_and_standard_input_are_translated(translate):
    status, out, _ = translate("The house is small.", "--to=de", "--translator", T5, "--beam=2")
    assert (status, out) == (0, "Das Haus ist klein.\n")
    assert translate("--from", "en", stdin=b"Good morning.\n")[:2] == (0, "Bom dia.\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_keeps_its_layout_and_comes_out_as_utf8(translate, encoding):
    Path("in.txt").write_bytes(LETTER.encode(encoding))
    assert translate("--file", "in.txt", "--from=en", "--output", "out.txt")[:2] == (0, "")
    text = Path("out.txt").read_bytes().decode("utf-8-sig")
    assert text.startswith("Bom dia.\r\n\r\n  - O café")
    assert ("€" in text, text[-2:]) == (True, "\r\n")


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        ("好的，明天发货。".encode("gbk"), ["--from=zh"]),
        ("好的，明天发货。".encode("gbk"), []),
        ("好的，明天发货。".encode("utf-16-le"), ["--encoding=utf-16-le"]),
    ],
)
def test_a_short_chinese_file_is_read_right(translate, data, flags):
    assert translate("--to=zh-TW", *flags, stdin=data)[:2] == (0, "好的，明天發貨。\n")


def test_html_is_known_by_its_suffix_and_stored_terms_apply(translate, command):
    Path("terms.csv").write_text("en,pt\nhouse,cabana\n")
    Path("page.html").write_text('<meta charset="gbk"><p class="big house">The house is small.</p>')
    assert command("glossary", "import", "terms.csv", "--name=huts", "--from=en", "--to=pt")[0] == 0
    out = translate("--file=page.html", "--from=en", "--glossary=huts")[1]
    assert out.startswith('<meta charset="utf-8"><p class="big house">')
    assert "cabana" in out
    assert command("memory", "add", "Hi.", "Oi!", "--from=en", "--to=pt")[0] == 0
    assert translate("Hi.", "--from=en")[1] == "Oi!\n"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--file missing.txt", "missing.txt"),
        ("--file in.txt --output ./in.txt", "never overwritten"),
        ("--file in.txt --output link.txt", "never overwritten"),
        ("Hello --output .", "ordinary file"),
        ("--file in.txt --output new.docx", "not as .docx"),
        ("--file in.txt --output missing/out.txt", "missing"),
        ("--file in.txt --output old.txt --to ja", "ja"),
        ("--file in.txt --output new.txt --glossary unknown", "unknown"),
        ("--file in.txt --encoding morse", "morse"),
        ("--file report.docx", "report.docx"),
        ("Hello --to klingon", "klingon"),
        ("Hello --beam 99", "beam"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(translate, arguments, named):
    files = {"in.txt": b"Good morning.", "old.txt": b"Kept.", "report.docx": b"PK\x03\x04\x14\0\0"}
    for name, data in files.items():
        Path(name).write_bytes(data)
    Path("link.txt").hardlink_to("in.txt")
    status, out, err = translate("--from=en", *arguments.split())
    (line,) = err.splitlines()
    assert (status, out, named in line) == (1, "", True)
    left = {path.name: path.read_bytes() for path in Path().iterdir()}
    assert left == files | {"link.txt": files["in.txt"]}


def test_it_loads_no_server_database_or_detector(firefox, firefox_pair, tmp_path, monkeypatch):
    monkeypatch.setenv("QUICKTURN_HOME", str(tmp_path))
    arguments = ["translate", "Good morning.", "--from=en", "--to=pt", "--translator", firefox_pair]
    command = [sys.executable, "-X", "importtime", "-m", "quickturn", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout == "Bom dia.\n"
    assert not imported & {"fastapi", "sqlalchemy", "xllamacpp", "py3langid"}


def test_doctor_times_a_translation_and_loads_no_voice(command):
    status, out, _ = command("doctor", "--only=translate", "--translator", T5, "--languages=en,de")
    rows = {line[:16].strip(): line[16:] for line in out.splitlines()}
    assert (status, rows["translation"], "speech" in rows) == (0, f"{T5} (cpu)", False)
    assert "Frankreich" in rows["translate"]


def test_doubts_and_near_matches_go_to_standard_error(translate, command):
    entry = ("The house is small.", "É uma casinha.", "--from=en", "--to=pt-PT")
    assert command("memory", "add", *entry)[0] == 0
    found = command("memory", "search", "the mouse is small", "--from=en", "--to=pt")[1]
    assert found == "94\tpt-PT\tThe house is small.\tÉ uma casinha.\n"
    german = "Ich warte schon seit einer Woche."
    text = f"THE HOUSE IS SMALL! The mouse is small. That is what they told me about it. {german}"
    status, out, err = translate(text, "--to=pt-PT", "--near-matches=1")
    assert (status, out.startswith("É UMA CASINHA! "), out.endswith(f"{german}\n")) == (
        0,
        True,
        True,
    )
    assert f'In doubt: "{german}" It was not translated' in err and "Near match, 94%" in err


def test_a_glossary_can_be_case_sensitive(translate, command):
    Path("brands.csv").write_text("en,pt\nHouse,Maison\n")
    assert command("glossary", "import", "brands.csv", "--case-sensitive")[0] == 0
    assert command("glossary", "list")[1].endswith("default, case-sensitive\n")
    assert translate("We sell House in our house.", "--from=en")[1].count("Maison") == 1
