import io

import docx
import openpyxl
import pypdfium2
import pytest
from docx.oxml.ns import nsdecls

from quickturn.documents.formats import open_file
from tests.documents.formats.samples import (
    contract,
    converted,
    field,
    orders,
    part,
    rewritten,
    run,
    saved,
    translated,
    with_part,
    word_file,
)
from tests.documents.formats.structure import structure
from tests.support import SHARED_DATA


def body(data):
    return part(data, "word/document.xml")


def story(data):
    """The text, with the names of whatever else the paragraphs hold."""
    shown = ("t", "delText", "instrText", "fldChar", "tab", "bookmarkStart", "bookmarkEnd")
    found = body(data).iter(*(f"{{*}}{name}" for name in shown))
    return "".join(e.text or f"<{e.tag.rpartition('}')[2]}>" for e in found)


def test_runs_that_look_alike_are_one_sentence_without_tags():
    runs = (
        run("The do", '<w:lang w:val="en-GB"/>') + '<w:proofErr w:type="spellStart"/>' + run("or.")
    )
    assert open_file(word_file(runs), "a.docx").passages == ["The door."]


def test_fields_code_and_formulas_are_not_translated():
    formula = "<m:oMath><m:r><m:t>sin x</m:t></m:r></m:oMath>"
    code = run("print", '<w:rStyle w:val="HTMLCode"/>')
    data = word_file(run("on ") + field("DATE", run("1 May")) + run(" use ") + code + formula)
    assert story(rewritten(data, "a.docx")) == (
        "ON <fldChar>DATE<fldChar>1 May<fldChar> USE printsin x"
    )


def test_a_table_of_contents_keeps_its_field_over_paragraphs():
    start, end = field("TOC", "|").split("|")
    entry = run("intro") + "<w:r><w:tab/></w:r>" + field("PAGEREF _Toc1", run("2"))
    data = word_file(
        f'{start}<w:hyperlink w:anchor="_Toc1">{entry}</w:hyperlink>', run("end") + end
    )
    result = rewritten(data, "a.docx")
    assert story(result) == story(data).replace("intro", "INTRO").replace("end", "END")
    assert structure(result, ".docx") == structure(data, ".docx")


@pytest.mark.parametrize(
    ("translation", "label"), [("Article 11", "Article %1"), ("Article eleven", "第%1条")]
)
def test_automatic_numbering_is_translated_if_its_numbers_survive(translation, label):
    levels = "".join(
        f'<w:lvl><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for form, text in (("chineseCounting", "第%1条"), ("decimal", "%2、"), ("bullet", "o"))
    )
    numbering = f"<w:numbering {nsdecls('w')}><w:abstractNum>{levels}</w:abstractNum></w:numbering>"
    data = with_part(word_file(), "word/numbering.xml", numbering)
    result = rewritten(data, "a.docx", {"第11条": translation}.__getitem__, "en")
    values = part(result, "word/numbering.xml").xpath("//@*")
    assert values == ["decimal", label, "decimal", "%2.", "bullet", "o"]


def test_a_bookmark_never_ends_before_it_starts():
    marked = f'<w:bookmarkStart w:id="1" w:name="b"/>{run("red door")}<w:bookmarkEnd w:id="1"/>'
    swapped = 'a <span id="1">porta</span> <span id="0">vermelha</span> ali'
    result = story(
        rewritten(word_file(run("the ") + marked + run(" there")), "a.docx", lambda _: swapped)
    )
    assert result.index("<bookmarkStart>") < result.index("<bookmarkEnd>")


def test_the_direction_follows_the_language():
    arabic = rewritten(
        word_file(run("door", '<w:b/><w:lang w:val="en"/>')), "a.docx", language="ar"
    )
    names = [element.tag.rpartition("}")[2] for element in body(arabic).find(".//{*}p").iter()]
    assert names == ["p", "pPr", "bidi", "r", "rPr", "b", "rtl", "lang", "t"]
    assert body(rewritten(arabic, "a.docx", language="en")).find(".//{*}bidi") is None


async def test_every_part_of_a_contract_is_translated_in_place(firefox):
    result = await translated(firefox, original := contract(), "a.docx")
    assert structure(result, ".docx") == structure(original, ".docx")
    document = docx.Document(io.BytesIO(result))
    assert "vermelh" in "".join(r.text for r in document.paragraphs[1].runs if r.bold)
    assert "confidencial" in document.sections[0].header.paragraphs[0].text
    assert "porta" in next(iter(document.comments)).text
    assert document.tables[0].cell(1, 2).text == "49,95"
    assert "orange" not in body(result).find(".//{*}docPr").get("descr")
    assert body(result).findtext(".//{*}del//{*}delText") not in (None, "low")
    assert body(result).findtext(".//{*}ins//{*}t") not in (None, "high")


async def test_libreoffice_opens_the_translations(firefox, tmp_path):
    files = {file.name: file.read_bytes() for file in SHARED_DATA.glob("formats/docx/*")}
    files |= {"contract.docx": contract(), "orders.xlsx": orders()}
    results = {name: await translated(firefox, data, name) for name, data in files.items()}
    pages = {
        n: pypdfium2.PdfDocument(pdf)[0] for n, pdf in converted(tmp_path, "pdf", results).items()
    }
    assert "Contrato" in pages["contract.docx"].get_textpage().get_text_range()
    sheet = pages["orders.xlsx"].get_textpage().get_text_range()
    assert "cadeira" in sheet.lower() and {"10", "15"} <= set(sheet.split())  # the sums still hold


@pytest.mark.parametrize("saved_by", ["openpyxl", "LibreOffice"])
def test_a_workbook_keeps_its_formulas_and_the_words_that_they_name(saved_by, tmp_path):
    data = orders()
    if saved_by == "LibreOffice":
        data = converted(tmp_path, "xlsx", {"a.xlsx": data})["a.xlsx"]
    result = rewritten(data, "a.xlsx")
    sheet = openpyxl.load_workbook(io.BytesIO(result), rich_text=True).active
    assert [[str(cell.value) for cell in row] for row in sheet["A1:D3"]] == [
        ["PRODUCT", "Amount", "STATE", "NOTE"],
        ["CHAIR", "3", "Paid", "THE BOX IS BROKEN"],
        ["TABLE", "5", "WAITING", "PRESS THE RED BUTTON"],
    ]
    assert sheet["D3"].value[1].font.b and sheet["D4"].value == "FIRST LINE\nSECOND LINE"
    assert sheet.tables["Orders"].column_names == ["PRODUCT", "Amount", "STATE", "NOTE"]
    assert sheet["A2"].comment.text == "ASK THE CUSTOMER"
    assert sheet.oddFooter.center.text == "PAGE &P OF THE REPORT"
    assert structure(result, ".xlsx") == structure(data, ".xlsx")


def test_translated_cells_stay_text_and_columns_stay_distinct():
    sheet = openpyxl.load_workbook(
        io.BytesIO(rewritten(orders(), "a.xlsx", lambda _: "=1+1"))
    ).active
    assert (sheet["A2"].value, sheet["A2"].data_type) == ("=1+1", "s")
    assert [cell.value for cell in sheet[1]] == sheet.tables["Orders"].column_names
    assert len({cell.value for cell in sheet[1]}) == 4


def test_a_pattern_keeps_only_the_cells_that_it_matches():
    book = openpyxl.Workbook()
    book.active.append(["Apple", "Banana", '=COUNTIF(A1:B1,"a*")'])
    assert open_file(saved(book), "a.xlsx").passages == ["Banana"]


def test_the_choices_of_a_drop_down_list_stay_valid():
    book = openpyxl.Workbook()
    book.active.append(["Open", "Other words"])
    rule = openpyxl.worksheet.datavalidation.DataValidation("list", '"Open,Closed"', sqref="A1")
    book.active.add_data_validation(rule)
    assert open_file(saved(book), "a.xlsx").passages == ["Other words"]
