import json
import math
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import html

from quickturn.lab.report.findings import examine
from quickturn.lab.report.page import fragment
from quickturn.lab.report.periods import Period, parse_moment
from quickturn.lab.report.sources import from_rows
from quickturn.runtime.errors import InputError
from quickturn.runtime.record import Api, Outcome
from quickturn.runtime.telemetry.store import FILE_NAME, TraceStore
from tests.harness.scripted_server import scripted
from tests.harness.traffic import traffic

NOON_S = datetime(2026, 3, 10, 12).timestamp()


def test_the_page_is_one_file_with_every_plot(home, said, tmp_path):
    TraceStore(home / FILE_NAME).append(traffic(2000))
    verdict = said("--before", "20d", "--price", "machine_hour=0.1")
    for label in ("Bottleneck", "Fix", "Change", "Objective", "Capacity", "Retention", "Cost"):
        assert f"{label} " in verdict
    page = html.parse(tmp_path / "quickturn-report.html")
    assert not page.xpath("//script | //*[@src or @style] | //*[@href != 'data:,']")
    assert "url(" not in page.findtext(".//style")
    assert len(page.xpath("//svg[@role='img']")) == 5 * 2 + 2
    assert len(page.xpath("//figure[@class='waterfall']")) == 5 * 6


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(Outcome), st.sampled_from([math.nan, 0, 0.01, 300, 8e7])),
        min_size=1,
        max_size=25,
    )
)
def test_any_rows_make_a_fragment_without_holes(requests):
    rows = traffic(len(requests))
    rows["api"], rows["calls"] = Api.VOICE, 1
    rows["outcome"], rows["wait_ms"] = zip(*requests, strict=True)
    source = from_rows(rows, "<b>", Period())
    text = fragment(examine(source, from_rows(rows[::2], "", Period())))
    assert text.startswith("<article") and "&lt;b&gt;" in text
    assert "nan" not in text and "inf%" not in text


def test_probes_of_any_server_are_compared(command, said, found, tmp_path):
    with scripted() as (url, _):
        command("probe", f"{url}?flaky", "-n", 10, "-o", "old.json")
        command("probe", url, "-n", 5, "--concurrency", "1,2", "-o", "new.json")
    saved = json.loads((tmp_path / "new.json").read_text())
    for run in saved["runs"]:
        run["model"], run["connections"] = "<script>\x1b[2J", [{"connect_ms": 100}]
        for sample in run["samples"]:
            sample["ms"]["ttft_ms"] = 300_000 * run["concurrency"]
    (tmp_path / "new.json").write_text(json.dumps(saved), encoding="utf-16")
    flags = "new.json", "--before", "old.json", "--objective", "p95 first token under 400 s"
    verdict = said(*flags)
    assert "It is the server" in verdict and "holds 1 request at once" in verdict
    assert "slower" in verdict and "failures 50% to 0%" in verdict and "\x1b" not in verdict
    assert "<script>" not in (tmp_path / "quickturn-report.html").read_text(encoding="utf-8")
    parts_ms = found(*flags)["sections"][0]["diagnosis"]["typical"]["parts_ms"]
    assert parts_ms == pytest.approx({"network": 100, "server": 599_900})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--since", "soon"], "'soon' is not a time"),
        (["--since", "1h", "--until", "2h"], "not earlier"),
        (["--since", "1s"], "no requests from that time"),
        (["--before", "missing.json"], "no such file"),
        (["--before", "2h", "--since", "1h"], "must lie between"),
        (["--price", "gpu=1"], "no price 'gpu'"),
        (["--price", "request=nan"], "needs a number"),
        (["--objective", "fast"], "is not like"),
        (["-o", "home/traces.db"], "must end in .html"),
        (["-o", "no/report.html"], "Cannot write"),
        (["."], "no requests yet"),
        (["notes.txt"], "is not the JSON"),
        (["broken.db"], "Cannot use the trace store"),
    ],
)
def test_bad_input_gets_one_line(record, command, tmp_path, arguments, cause):
    record(1, inference_ms=5)
    for name in ("notes.txt", "broken.db"):
        (tmp_path / name).write_text("Neither a probe nor a store. " * 20)
    status, out, err = command("report", *arguments)
    assert (status, out, err.count("\n")) == (1, "", 1) and cause in err


def test_a_new_home_has_nothing_to_report(home, command):
    assert "no requests yet" in command("report")[2] and not home.exists()


def test_times_are_read_as_people_type_them():
    hours = {"now": 0, "90 min ago": 1.5, "2D": 48, "today": 12, "9:30": 2.5, "2026-03-10 11:00": 1}
    assert {text: (NOON_S - parse_moment(text, NOON_S)) / 3600 for text in hours} == hours
    assert parse_moment("1970-01-02t00:00z", NOON_S) == 86_400


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("0123456789:-.+ TZdhm"))
def test_any_other_time_is_refused_cleanly(text):
    try:
        assert math.isfinite(parse_moment(text, NOON_S))
    except InputError as error:
        assert "is not a time" in str(error)
