"""Which cells of CSV files and workbooks are translated."""

import csv
import io
import re
import zipfile

import openpyxl
import pytest

from quickturn.documents.formats import OutputOptions, open_file
from quickturn.runtime.errors import InputError
from tests.documents.formats.samples import saved, shouted, with_part

SHEET = "xl/worksheets/sheet1.xml"
MAIN = b"http://schemas.openxmlformats.org/spreadsheetml/2006/main"
STRINGS = (
    b'<Override PartName="/xl/sharedStrings.xml" '
    b'ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"/>'
)
BODY = '<p>Soft <a href="/care?a=1&amp;b=2">cotton</a></p>\n<img src="a.png" alt="A shirt">'
EXPORT = [
    ["Handle", "Title", "Body (HTML)", "Option1 Name", "Option1 Value", "Variant SKU", "Status"],
    ["shirt", "Shirt", BODY, "Title", "Default Title", "Shirt", "active"],
    ["blue-hat", "Blue hat", "Keeps you warm & dry", "Size", "Small", "hat-s", "draft"],
    ["blue-hat", "", "", "", "Large", "hat-l", ""],
]


def as_file(rows, suffix):
    if suffix == ".csv":
        csv.writer(text := io.StringIO()).writerows(rows)
        return text.getvalue().encode()
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append([cell or None for cell in row])
    return with_shared_strings(saved(workbook))


def with_shared_strings(data):
    """The workbook as Excel saves it, with each text once, however many cells have it."""
    strings = {}

    def shared(cell):
        return b't="s"><v>%d</v>' % strings.setdefault(cell[1], len(strings))

    sheet, types = map(zipfile.ZipFile(io.BytesIO(data)).read, (SHEET, "[Content_Types].xml"))
    data = with_part(data, SHEET, re.sub(rb'(?s)t="inlineStr"><is>(.*?)</is>', shared, sheet))
    assert strings
    items = b"".join(b"<si>%b</si>" % string for string in strings)
    data = with_part(data, "xl/sharedStrings.xml", b'<sst xmlns="%b">%b</sst>' % (MAIN, items))
    return with_part(data, "[Content_Types].xml", types.replace(b"</Types>", STRINGS + b"</Types>"))


def shout(rows, suffix=".csv", **fields):
    """The table's rows with what is translated in capitals, and the opened document."""
    document = open_file(as_file(rows, suffix), f"a{suffix}", **fields)
    data = document.write(list(map(shouted, document.passages)), OutputOptions("pt", suffix))
    if suffix == ".csv":
        return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""))), document
    values = openpyxl.load_workbook(io.BytesIO(data)).active.values
    return [[cell or "" for cell in row] for row in values], document


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("above", [[], [["products_2031.csv", *[""] * 6], [""] * 7]])
def test_an_export_changes_only_in_its_titles_and_descriptions(suffix, above):
    rows, document = shout([*above, *EXPORT], suffix)
    expected = [list(row) for row in EXPORT]
    body = BODY.replace("Soft", "SOFT").replace("cotton", "COTTON").replace("A shirt", "A SHIRT")
    expected[1][1:3] = "SHIRT", body
    expected[2][1:3] = "BLUE HAT", "KEEPS YOU WARM & DRY"
    assert rows == above + expected
    assert document.review.translated_columns == ("Title", "Body (HTML)")
    assert ("Handle" in document.review.kept_columns, document.review.kept_header) == (True, True)


def test_an_export_gets_no_byte_order_mark_before_its_first_header():
    document = open_file(as_file(EXPORT, ".csv"), "a.csv")
    assert document.write(document.passages, OutputOptions("pt", ".csv")).startswith(b"Handle,")


@pytest.mark.parametrize(
    "header",
    [["商品编号", "商品名称", "状态"], ["Tuote", "Otsikko", "Tila"], ["sku", "name", "x_y"]],
)
def test_headers_in_any_language_are_judged_by_their_values(header):
    rows = [[f"AB-{n}", f"Chair number {n}", "true", *["1"] * 10] for n in range(9)]
    header = [*header, *(f"n{letter}" for letter in "abcdefghij")]
    result, _ = shout([header, *rows])
    assert result[:2] == [header, ["AB-0", "CHAIR NUMBER 0", "true", *["1"] * 10]]


def test_a_price_list_keeps_its_header_and_codes_but_not_its_colours_or_notes():
    rows = [["SKU", "Item", "Colour"], ["a-1", "Chair", "Red"], ["All prices include tax"]]
    assert shout(rows)[0] == [rows[0], ["a-1", "CHAIR", "RED"], ["ALL PRICES INCLUDE TAX"]]


def test_a_table_with_no_key_has_its_header_translated_but_not_its_links():
    rows = [["Question", "Page"], ["Why?", "https://a.example/why"], ["How?", "how.html"]]
    assert shout(rows)[0] == [["QUESTION", "PAGE"], ["WHY?", rows[1][1]], ["HOW?", "how.html"]]


@pytest.mark.parametrize("value", ["INV-20", "none"])
def test_the_labels_of_a_form_are_no_keys(value):
    rows = [["Customer ID", value], ["Name", "Ann"], ["Phone number", "555"]]
    assert [row[0] for row in shout(rows)[0]] == ["CUSTOMER ID", "NAME", "PHONE NUMBER"]


def test_pairs_and_a_stray_word_among_numbers_stay_in_an_export():
    rows = [["sku", "name", "extra", "in_stock"], ["a-1", "Hat", "color:light blue", "not known"]]
    rows += [["a-2", "Cap", "", "1"], ["a-3", "Bag", "", "0"]]
    assert shout(rows)[0][1] == ["a-1", "HAT", "color:light blue", "not known"]


def test_a_first_row_of_values_is_no_header():
    assert shout([["AB-1", "Chair"], ["AB-2", "Table"]])[0][0] == ["AB-1", "CHAIR"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_columns_are_named_by_header_or_letter(suffix):
    rows, _ = shout(EXPORT, suffix, columns=["option1 value,B"])
    assert rows[2] == ["blue-hat", "BLUE HAT", EXPORT[2][2], "Size", "SMALL", "hat-s", "draft"]
    _, document = shout(EXPORT, suffix, keep_columns=["Title"])
    assert document.review.translated_columns == ("Body (HTML)",)
    with pytest.raises(InputError, match=r"no column called 'Colour'.*Handle, Title"):
        shout(EXPORT, suffix, columns=["Title", "Colour"])


def test_lines_of_html_without_blocks_stay_lines():
    rows = [["sku", "description"], ["a-1", "<b>Soft</b> cloth\nWashes well\n\nMade here"]]
    result, document = shout(rows)
    assert result[1][1] == "<b>SOFT</b> CLOTH\nWASHES WELL\n\nMADE HERE"
    assert "\n" not in document.passages[0]


def test_a_text_that_a_formula_may_match_with_a_key_stays_and_is_reported():
    rows, document = shout([*EXPORT, ["=VLOOKUP(B2,F:G,2,0)"]], ".xlsx")
    assert rows[1][1] == "Shirt"
    assert [(item.text, item.place) for item in document.reported] == [("Shirt", "Sheet!B2")]


def test_a_product_feed_keeps_its_availability_condition_and_price():
    header = ["id", "title", "availability", "condition", "price"]
    rows, _ = shout([header, ["1", "Blue shirt", "out of stock", "new", "15.00 USD"]])
    assert rows == [header, ["1", "BLUE SHIRT", "out of stock", "new", "15.00 USD"]]


def test_comment_rows_and_the_values_of_options_stay_but_features_are_prose():
    comment = ["#INFO", "Template= draft listings", "", "", ""]
    header = ["sku", "name", "productOptionDescription1", "key_features", "care_instructions"]
    rows, _ = shout([comment, header, ["a-1", "Hat", "Small;Large", "Light, warm", "Wipe"]])
    assert rows == [comment, header, ["a-1", "HAT", "Small;Large", "LIGHT, WARM", "WIPE"]]


def test_a_table_with_a_row_for_each_field_keeps_the_fields_and_the_handles():
    rows = [["Type", "Identification", "Field", "Default content"]]
    rows += [["PRODUCT", "1", "title", "Blue shirt"], ["PRODUCT", "1", "handle", "a-blue-shirt"]]
    assert shout(rows)[0] == [rows[0], ["PRODUCT", "1", "title", "BLUE SHIRT"], rows[2]]


@pytest.mark.parametrize("form", ["{}", "<p>{}</p>"])
def test_shortcodes_variables_and_escaped_line_breaks_are_not_translated(form):
    codes = r'[box][vc_column width="1/2"]{}\n{} %%sep%% %%site%%[/vc_column][/box] [{}]'
    rows = [["sku", "description"], ["a-1", form.format(codes.format("Warm", "soft", "new"))]]
    assert shout(rows)[0][1][1] == form.format(codes.format("WARM", "SOFT", "NEW"))
