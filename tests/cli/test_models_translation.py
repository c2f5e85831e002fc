import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from quickturn.cli.models import app
from quickturn.models.comparison import read_sample
from quickturn.models.samples import ENGLISH
from quickturn.runtime.errors import InputError, ModelError


def models(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_list_shows_chinese_first_and_every_pair_on_request():
    brief, whole = models("list"), models("list", "--all")
    assert re.search(r"firefox/zh-en +translation +zh>en +44 +MPL-2.0", brief.stdout)
    assert "firefox/en-fi" in whole.stdout
    assert "firefox/en-fi" not in brief.stdout


def test_pull_builds_every_pair_of_a_folder(firefox_pair, monkeypatch):
    assert models("pull", firefox_pair).stdout == f"{firefox_pair} is ready.\n"
    assert "enpt" in models("path", next(firefox_pair.glob("enpt/model.*"))).stdout
    with pytest.raises(ModelError, match="several pairs"):
        models("path", firefox_pair)
    monkeypatch.setenv("QUICKTURN_ONLY", "translate")
    monkeypatch.setenv("QUICKTURN_TRANSLATOR", str(firefox_pair))
    assert re.findall(r"model\.(\w+)", models("pull").stdout) == ["enpt", "pten"]


def test_compare_scores_int8_and_float_on_a_sample(firefox_pair, tmp_path):
    lines = [f"{text}\tA casa é pequena." for text in ("The house is small.", *ENGLISH)]
    (sample := tmp_path / "sample.tsv").write_text("\r\n".join(lines), "utf-8")
    result = models("compare", firefox_pair, sample, "--from", "en", "--to", "pt-BR")
    same, total, agreement, int8, float32 = map(float, re.findall(r" (\d[\d.]*)", result.stdout))
    assert total == 21
    assert same > 12
    assert agreement > 90
    assert result.exit_code == (float32 - int8 > 0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n", "no sentences"), ("a\tb\n\nc", "Line 3 .* a tab"), ("a\nb\tc", "Line 2 .* no tab")],
)
def test_a_bad_sample_is_named_by_line(text, message):
    with pytest.raises(InputError, match=message):
        read_sample(text)


@settings(derandomize=True, deadline=None)
@given(st.text("ab \t\r\n"))
def test_a_sample_has_all_its_references_or_none(text):
    try:
        sample = read_sample(text)
    except InputError:
        return
    assert all(sample.sources + sample.references)
    assert len(sample.references) in (0, len(sample.sources))
