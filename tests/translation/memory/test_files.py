import csv
import datetime
import zipfile

import openpyxl
import pytest

from quickturn.runtime.errors import InputError, LimitError
from quickturn.translation.memory import Entry, workbook
from quickturn.translation.memory.files import format_terms, parse_terms, read_file, write_file

BODY = "shipping fee,运费\nrefund,退款\n"
CLEAN = [Entry("en", "zh-Hans", "shipping fee", "运费"), Entry("en", "zh-Hans", "refund", "退款")]


@pytest.fixture
def read(tmp_path):
    def read(content, *languages, **options):
        path = tmp_path / "terms.CSV"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, *languages, terms=True, **options)

    return read


@pytest.fixture
def book(tmp_path):
    def book(**sheets):
        made = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = made.create_sheet(title)
            for number, row in enumerate(rows, 1):
                for column, cell in enumerate(row, 1):
                    value, style = cell if isinstance(cell, tuple) else (cell, None)
                    sheet.cell(number, column, value)
                    if style:
                        sheet.cell(number, column).number_format = style
        made.save(tmp_path / "terms.xlsx")
        return tmp_path / "terms.xlsx"

    return book


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(("separator", "ending"), [(",", "\n"), (";", "\r\n"), ("\t", "\r")])
def test_encodings_separators_and_line_ends_read_alike(read, encoding, separator, ending):
    text = f"en,zh\n{BODY}".replace(",", separator).replace("\n", ending)
    assert read(text.encode(encoding)).entries == CLEAN


@pytest.mark.parametrize(
    "top",
    [
        "EN-US,zh_CN",
        " english , CHINESE ",
        "English (US),Chinese (Simplified)",
        "Source (en),Target (zh)",
        "英文名称,中文名称",
        "Our terms\nen,zh",
        "Exported,Monday\n\n,,\nen,zh,,",
        "sep=,\nen,zh",
    ],
)
def test_header_names_the_languages(read, top):
    assert read(f"{top}\n{BODY}").entries == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        f"Source,Target\n{BODY}",
        f"原文,译文\n{BODY}",
        ",shipping fee,运费\n\n,refund,退款\n",
        "ID,中文,Note,de,English\n1,运费,,x,shipping fee\n2,退款,new,y,refund\n",
        "shipping fee,运费,en,zh\nsize,Größe,en,de\nrefund,退款,EN,ZH\n",
    ],
)
def test_given_languages_pick_the_columns(read, text):
    assert read(text, "en", "zh").entries == CLEAN


def test_row_numbers_are_not_taken_for_indonesian(read):
    assert read("id,en,zh\n1,shipping fee,运费\n2,refund,退款\n").entries == CLEAN


def test_words_that_are_also_language_codes_stay_entries(read):
    assert len(read("you,du\nit,es\nno,nein\n", "en", "de").entries) == 3


@pytest.mark.parametrize(
    ("code", "word", "encoding"),
    [
        ("zh", "你好", "gbk"),
        ("zh-TW", "運費和退款", "big5"),
        ("ja", "送料", "cp932"),
        ("ru", "доставка", "cp1251"),
        ("pl", "wysyłka", "cp1250"),
        ("fr", "délai", "cp1252"),
    ],
)
def test_code_page_follows_the_language_and_is_reported(read, code, word, encoding):
    reading = read(f"en,{code}\nword,{word}\n".encode(encoding))
    assert reading.entries[0].translation == word
    assert "--encoding" in reading.notes[0]


def test_commas_and_quotes_in_cells_survive(read):
    assert read("Hi, you;Hallo, du\n", "en", "de").entries[0][2:] == ("Hi, you", "Hallo, du")
    assert read('"Pro" 5"\t„Pro“\n', "en", "de").entries[0].text == '"Pro" 5"'


@pytest.mark.parametrize(
    ("content", "languages", "message"),
    [
        ('en,de\n"two\nlines",x\nsize,\n', (), "Line 4: The translation is empty"),
        ("en,de\nsize, large,groß\n", (), "Line 2: There are 3 cells"),
        ("1,size,Größe\n", ("en", "de"), "Line 1: There are 3 cells.*header"),
        ('en,de\na,b\n"size,Größe\nc,d\n', (), "Line 3: .*quotation marks"),
        ("en,de\nsize,Größe\n\nsize,Maß\n", (), "Line 4: 'size' has another translation at line 2"),
        ("en,de\nsize,#N/A\n", (), "Line 2: A cell is the error #N/A"),
        (f"en,de\n{'x' * 201},y\n", (), "Line 2: .*limit is 200"),
        ("en,de,fr\na,b,c\n", (), "Line 1: The header names en, de, fr. Choose two"),
        ("en,fr\na,b\n", ("en", "de"), "Line 1: The header names en, fr, but not de"),
        ("en,de,de\na,b,c\n", ("en", "de"), "More than one column could be the target"),
        ("source,target\na,b\n", (), "--from and --to"),
        (BODY, (), "--from and --to"),
        (BODY, ("zh", "en"), "Line 1: .*look like English to Chinese"),
        ("en,de\na,b\n".encode("utf-16-le"), (), "UTF-16"),
        (b"PK\x03\x04", (), "workbook"),
        ("en,de\n", (), "no entries"),
        ("", (), "empty"),
    ],
)
def test_bad_file_is_refused_with_its_line_and_cause(read, content, languages, message):
    with pytest.raises(InputError, match=rf"terms\.CSV.*{message}"):
        read(content, *languages)


def test_named_encoding_is_used_or_refused(read):
    assert read(f"en,zh\n{BODY}".encode("utf-16-le"), encoding="utf-16-le").entries == CLEAN
    with pytest.raises(InputError, match="Line 2: This is not utf-8"):
        read(f"en,zh\n{BODY}".encode("gbk"), encoding="utf-8")
    with pytest.raises(InputError, match="no encoding called"):
        read(BODY, encoding="runes")


def test_files_past_a_limit_are_refused(read, book, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(LimitError, match="unpacks"):
        read_file(book(Terms=[["en", "de"]]))
    monkeypatch.setattr("quickturn.translation.memory.entries.MAX_TERMS", 1)
    with pytest.raises(LimitError, match="Line 2"):
        read(BODY, "en", "zh")
    monkeypatch.setattr("quickturn.translation.memory.files.MAX_BYTES", 10)
    with pytest.raises(LimitError, match="over the limit"):
        read(BODY, "en", "zh")


def test_sheet_with_a_header_is_found_and_numbers_read_as_shown(book):
    numbers = [12, 1.5, 0.1 + 0.2, (7, "000"), (0.5, "0%"), (2, "0.00"), True]
    rows = [["Terms"], [], [None, "en", "de", "added"]]
    rows += [[None, number, "x", datetime.date(2024, 1, 2)] for number in numbers]
    reading = read_file(book(Notes=[["Read me"]], Terms=rows))
    assert [e.text for e in reading.entries] == ["12", "1.5", "0.3", "007", "50%", "2.00", "TRUE"]
    assert reading.notes == ["Read only the sheet 'Terms'.", "Skipped 1 above the header."]


def test_choice_between_sheets_is_the_users(book):
    path = book(A=[["en", "de"], ["a", "x"]], B=[["en", "de"], ["b", "y"]])
    with pytest.raises(InputError, match="--sheet: 'A', 'B'"):
        read_file(path)
    assert read_file(path, sheet="b").entries == [Entry("en", "de", "b", "y")]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (datetime.date(2024, 3, 4), "a date"),
        (1234567890123456789, "over 15 digits"),
        ((1200, "#,##0"), "in the format"),
        ("#REF!", "the error #REF!"),
        ("=A1", "is empty"),
    ],
)
def test_cell_whose_text_is_uncertain_is_refused(book, cell, cause):
    with pytest.raises(InputError, match=f"Row 3: .*{cause}"):
        read_file(book(Terms=[["en", "de"], [], ["a", cell]]))


def test_damaged_workbook_and_one_with_entities_are_refused(book, tmp_path):
    changed = tmp_path / "changed.xlsx"
    with (
        zipfile.ZipFile(book(Terms=[["en", "de"], ["a", "b"]])) as old,
        zipfile.ZipFile(changed, "w") as new,
    ):
        for name in old.namelist():
            declared = b'<!DOCTYPE worksheet [<!ENTITY e "x">]><worksheet '
            new.writestr(name, old.read(name).replace(b"<worksheet ", declared))
    for data in (changed.read_bytes(), changed.read_bytes()[:-50]):
        changed.write_bytes(data)
        with pytest.raises(InputError, match="not a readable"):
            read_file(changed)


def test_exported_text_is_never_a_formula(tmp_path):
    texts = ["=1+1", "+86 138", "-5%", "@shop", "'=x", "#N/A", "_x000D_"]
    entries = [Entry("en", "de", text, "007") for text in texts]
    for name in ("out.csv", "out.xlsx"):
        write_file(tmp_path / name, entries)
        assert read_file(tmp_path / name).entries == entries
    rows = csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert [row[0] for row in rows][1:-1] == [f"'{text}" for text in texts[:-1]]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for row in sheet for cell in row} == {"s"}


def test_inline_terms_have_no_header_and_no_tsv_quoting():
    terms = parse_terms('en\tde\r\n"Pro"\t\'=x\n\n', "tsv", ("EN", "DE"))
    assert format_terms(terms) == 'en\tde\n"Pro"\t\'=x'
    listed = '"a, b",x,en,de\nc,y,en,fr\nd,z'
    assert format_terms(parse_terms(listed, "csv", ("en", "de"))) == "a, b\tx\nd\tz"
    with pytest.raises(InputError, match="Line 2: The translation is empty"):
        parse_terms("a\tb\nc d", "tsv", ("en", "de"))
    with pytest.raises(InputError, match="tsv or csv"):
        parse_terms("a\tb", "json", ("en", "de"))
