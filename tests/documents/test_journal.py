from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.documents.journal import Journal, PassageRecord, ScanRecord, TemporaryJournal

PAGE = ScanRecord(3, (ScannedParagraph("合同", 1, 2, 3.5, 4, 5),))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text(), min_size=1, max_size=4, unique=True), st.floats(0, 1))
def test_a_crash_at_any_byte_loses_only_the_record_that_it_cut(tmp_path_factory, texts, share):
    journal, ends = Journal(tmp_path_factory.mktemp("journal") / "finished.jsonl"), []
    for index, text in enumerate(texts):
        journal.add(PassageRecord(index, "text", text, text[::-1]))
        ends.append(journal.path.stat().st_size - 1)
    cut = round(share * ends[-1])
    journal.path.write_bytes(journal.path.read_bytes()[:cut])
    journal.add(PAGE)
    finished = journal.finished()
    whole = [text for text, end in zip(texts, ends, strict=True) if end <= cut]
    assert finished.translations == {text: text[::-1] for text in whole}
    assert finished.scans == {3: PAGE.paragraphs}


def test_short_work_leaves_nothing_and_an_unwritable_home_is_no_error(tmp_path, monkeypatch):
    monkeypatch.setattr(TemporaryJournal, "KEPT_AFTER_S", 3600)
    TemporaryJournal(tmp_path / "home" / "unfinished" / "a.jsonl").add(PAGE)
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(TemporaryJournal, "KEPT_AFTER_S", 0)
    (tmp_path / "home").touch()
    journal = TemporaryJournal(tmp_path / "home" / "unfinished" / "a.jsonl")
    journal.add(PAGE)
    assert not journal.finished().scans
