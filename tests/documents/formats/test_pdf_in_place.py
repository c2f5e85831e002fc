"""A PDF keeps its pages. Results are judged by PDFium, which shares no code with the writer."""

import io
from functools import partial

import numpy as np
import pikepdf
import pypdfium2
import pytest
from fpdf import FPDF
from hypothesis import given, settings
from hypothesis import strategies as st
from pikepdf import Dictionary, Name

from quickturn import Engine
from quickturn.documents.formats import OutputOptions, limits, open_file
from quickturn.documents.formats.pdf import syntax
from quickturn.documents.images.typesetting import find_fonts
from quickturn.runtime.errors import InputError, LimitError
from tests.documents.formats.samples import PROSE, shouted
from tests.harness.pdfs import box_of, letters_of, moved_amounts, new_overlaps, scripted, text_of

FONTS = {"H": "Helvetica", "B": "Helvetica-Bold", "T": "Times-Roman", "C": "Courier", "S": "Symbol"}


def made(*contents, change=None, **saving):
    """A file with a page for each content, which may use the `FONTS`."""
    pdf = pikepdf.new()
    fonts = {
        f"/{key}": Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name(f"/{name}"))
        for key, name in FONTS.items()
    }
    for content in contents:
        page = pdf.add_blank_page(page_size=(600, 800))
        page.Resources = Dictionary(Font=Dictionary(fonts))
        page.Contents = pdf.make_stream(content.encode("latin_1"))
    if change:
        change(pdf)
    pdf.save(file := io.BytesIO(), **saving)
    return file.getvalue()


def line(x, y, text, font="H", size=10):
    return f"BT /{font} {size} Tf {x} {y} Td ({text}) Tj ET\n"


@pytest.fixture(scope="module")
def translate():
    def translate(data, change=scripted, language="ru"):
        document = open_file(data, "a.pdf", target=language)
        fonts = partial(find_fonts, engine.models, language=language)
        translations = [change(passage) for passage in document.passages]
        result = document.write(translations, OutputOptions(language, ".pdf", fonts))
        translate.reported = document.reported
        return result

    with Engine(only="translate") as engine:
        yield translate


def pixels(data, page=0):
    return np.asarray(pypdfium2.PdfDocument(data)[page].render().to_pil().convert("RGB"))


def all_content(data):
    with pikepdf.open(io.BytesIO(data)) as pdf:
        return b"".join(one.read_bytes() for one in pdf.objects if isinstance(one, pikepdf.Stream))


INVOICE = (
    "0.9 0.9 1 rg 50 695 400 16 re f 0 g 200 640 m 200 711 l S 1 0 0 rg 500 50 40 40 re f 0 g\n"
    + line(55, 700, "Description", "B")
    + line(400, 700, "Amount", "B")
    # One instruction shows a whole row, and the next goes on from where it ends.
    + "BT /H 10 Tf 55 680 Td [(Chair of oak with a cushion) -9000 (12)] TJ [-12000 (49.95)] TJ\n"
    + "12 TL (Table of pine) ' [-15250 (3) -12000 (120.00)] TJ ET"
)


def test_only_the_words_of_an_invoice_change(translate):
    original = made(INVOICE)
    assert [text for text in open_file(original, "a.pdf").passages if text[0].isalpha()] == [
        *("Description", "Amount", "Chair of oak with a cushion", "Table of pine")
    ]
    result = translate(original)
    [before], [after] = letters_of(original), letters_of(result)
    rows = ["Description Amount", "Chair of oak with a cushion 12 49.95", "Table of pine 3 120.00"]
    assert text_of(after) == scripted(" ".join(rows))
    assert b"Chair" not in all_content(result) and b"Chair".hex().encode() not in all_content(
        result
    )
    for amount in ("12", "49.95", "120.00"):
        assert box_of(after, amount)[1:5] == pytest.approx(box_of(before, amount)[1:5], abs=0.05)
    assert box_of(after, scripted("cushion")).right < 200  # the rule
    assert not new_overlaps(before, after)
    changed = (pixels(original) != pixels(result)).any(axis=2)
    assert changed[88:140].sum() == changed.sum() > 0


def test_the_judge_sees_an_overlap_and_a_moved_amount():
    [before] = letters_of(made(line(50, 700, "Chair") + line(300, 700, "49.95")))
    [after] = letters_of(made(line(50, 700, "Chair") + line(52, 701, "49.95")))
    assert new_overlaps(before, after) and moved_amounts(before, after)
    assert not new_overlaps(before, before) and not moved_amounts(before, before)


def test_a_number_that_is_written_anew_keeps_its_font_and_its_right_edge(translate):
    original = made(
        line(50, 700, "Total") + line(300, 700, "1,250.00", "T") + line(312.5, 685, "30.00", "T")
    )
    result = translate(original, lambda text: text.translate(str.maketrans(",.", ".,")), "pt")
    [before], [after] = letters_of(original), letters_of(result)
    assert box_of(after, "1.250,00")[1:5] == pytest.approx(box_of(before, "1,250.00")[1:5], abs=0.1)
    assert b"begincmap" not in all_content(result)  # no font was added


def test_colour_weight_and_family_are_kept(translate):
    original = made(
        "0 0 1 rg " + line(50, 700, "Warning", "B", 30) + "0 g " + line(50, 600, "Letter", "T")
    )
    result = translate(original, shouted, "pt")
    heading = pixels(result)[70:105].reshape(-1, 3)
    assert (0, 0, 255) in set(map(tuple, heading)) and heading[:, 2].min() == 255
    with pikepdf.open(io.BytesIO(result)) as pdf:
        added = [
            str(font.BaseFont)
            for _, font in pdf.pages[0].Resources.Font.items()
            if "/ToUnicode" in font
        ]
    assert len(added) == 2 and sum("Bold" in name for name in added) == 1


@pytest.mark.parametrize("matrix", ["0 1 -1 0", "-1 0 0 -1", "0 -1 1 0", "0.8 0.6 -0.6 0.8"])
def test_turned_text_is_replaced_at_its_angle_on_a_turned_page(translate, matrix):
    content = f"q {matrix} 300 400 cm {line(0, 0, 'Fragile goods inside')} Q"
    original = made(content, change=lambda pdf: pdf.pages[0].rotate(90, relative=False))
    result = translate(original, lambda text: "Fragile goods within", "pt")
    [before], [after] = letters_of(original), letters_of(result)
    assert text_of(after) == "Fragile goods within"
    assert box_of(after, "goods")[1:5] == pytest.approx(box_of(before, "goods")[1:5], abs=6)


def test_text_is_removed_from_forms_that_pages_share(translate):
    def add_forms(pdf):
        def form(content, **resources):
            fonts = pdf.pages[0].Resources.Font
            resources = Dictionary(Font=fonts, XObject=Dictionary(**resources))
            box = [0, 0, 300, 100]
            return pdf.make_stream(
                content.encode(), Subtype=Name.Form, BBox=box, Resources=resources
            )

        inner = form(line(10, 10, "Confidential") + line(200, 10, "77"))
        outer = form("q 1 0 0 1 0 30 cm /Inner Do Q " + line(10, 10, "Letterhead"), Inner=inner)
        for page in pdf.pages:
            page.Resources.XObject = Dictionary(Outer=outer)

    result = translate(made(*["q 2 0 0 2 0 500 cm /Outer Do Q"] * 2, change=add_forms))
    assert [text_of(page) for page in letters_of(result)] == [
        scripted("Confidential 77 Letterhead")
    ] * 2
    assert b"Confidential" not in all_content(result) and b"Letterhead" not in all_content(result)


def test_a_translation_escapes_the_clip_of_its_original_and_unbalanced_saves(translate):
    original = made("Q q q 48 695 30 14 re W n " + line(50, 700, "Total"))
    result = translate(original, lambda text: "Montante total a pagar", "pt")
    assert (pixels(result)[90:104, 120:150] < 128).any()


def test_courier_is_translated_unless_it_is_code(translate):
    content = line(50, 700, "Notice", "B", 16) + line(
        50, 670, "Please pay within thirty days.", "C"
    )
    original = made(content + line(50, 600, "if \\(paid\\) { send_goods\\(\\); }", "C"))
    assert open_file(original, "a.pdf").passages == ["Notice", "Please pay within thirty days."]
    translate(original)
    assert [(item.kind, item.place) for item in translate.reported] == [("untranslated", "page 1")]


@pytest.mark.parametrize(
    "hidden",
    [
        line(50, 700, "Secret name") + "45 695 65 16 re f ",
        "q 3 Tr " + line(50, 700, "Secret name") + "Q ",
        line(-60, 700, "Secret name"),
    ],
    ids=["painted over", "invisible", "off the page"],
)
def test_hidden_text_is_translated_and_stays_hidden(translate, hidden):
    original = made(hidden + line(50, 600, "Open"))
    result = translate(original)
    assert (pixels(result)[:150] == pixels(original)[:150]).all()
    assert text_of(letters_of(result)[0]) == scripted("Secret name Open")


def test_text_that_is_drawn_twice_to_look_bold_goes_once(translate):
    original = made(line(50, 700, "Heavy words") + line(50.3, 700, "Heavy words"))
    assert text_of(letters_of(translate(original))[0]) == scripted("Heavy words")


def test_a_pattern_behind_a_paragraph_does_not_push_it_aside(translate):
    specks = "".join(f"{x} 650 m {x + 9} 690 {x + 5} 720 {x + 20} 705 c f " for x in (80, 130))
    text = line(50, 700, "The seller delivers the goods to the warehouse of")
    original = made("0.5 g " + specks + "0 g " + text + line(50, 688, "the buyer."))
    [after] = letters_of(translate(original, shouted, "pt"))
    assert box_of(after, "T").left < 52 and box_of(after, "T").top - box_of(after, "T").bottom > 5.5


def test_replacement_text_does_not_bring_the_old_words_back(translate):
    content = (
        "BT /H 10 Tf 50 700 Td (of) Tj /Span <</ActualText (fi)>> BDC (\\256) Tj EMC (ce) Tj ET"
    )
    assert open_file(made(content), "a.pdf").passages == ["office"]
    assert text_of(letters_of(translate(made(content)))[0]) == scripted("office")


def test_an_accent_that_is_drawn_apart_joins_its_letter():
    content = "BT /H 10 Tf 50 700 Td [(caf) -110 (\\302) 440 (e au lait)] TJ ET"
    assert open_file(made(content), "a.pdf").passages == ["café au lait"]


def test_a_raised_number_and_a_symbol_go_with_their_words(translate):
    content = (
        "BT /H 10 Tf 50 700 Td (The price) Tj /H 6 Tf 4 Ts (7) Tj 0 Ts /H 10 Tf ( is fixed.) Tj ET"
    )
    [after] = letters_of(translate(made(content), lambda text: f"We say: {text}", "pt"))
    assert text_of(after).replace(" ", "") == "Wesay:Theprice7isfixed."
    assert box_of(after, "7").bottom == pytest.approx(704, abs=0.5)


def test_a_label_takes_the_start_of_its_dots_and_leaves_the_page_number(translate):
    original = made(line(50, 700, "Index" + "." * 60 + "12"))
    result = translate(original, lambda text: text.replace("Index", "Tabela de conteudos"), "pt")
    [before], [after] = letters_of(original), letters_of(result)
    assert box_of(after, "T").top - 700 > 6.5 and not moved_amounts(before, after)
    assert box_of(after, "conteudos").right < box_of(after, ".").left


def test_a_sentence_goes_on_over_columns_and_pages_and_is_dealt_out_again(translate):
    document = FPDF(unit="pt")
    document.set_font("helvetica", size=11)
    document.add_page()
    text = " ".join([PROSE.replace(". The", ", and the")[4:-1]] * 45)
    with document.text_columns(ncols=2, gutter=20) as columns:
        columns.write(text)
    original = bytes(document.output())
    assert open_file(original, "a.pdf").passages == [text]
    pages = letters_of(translate(original))
    assert len(pages) == 2 and " ".join(map(text_of, pages)) == scripted(text)
    assert not new_overlaps([], pages[0])


def test_a_link_and_its_underline_follow_their_words(translate):
    document = FPDF(unit="pt")
    document.set_font("helvetica", size=11)
    document.add_page()
    document.write_html('<p>Read the <a href="https://example.com/a">rules</a> first.</p>')
    result = translate(bytes(document.output()), lambda text: f"Before you pay: {text}", "pt")
    words = box_of(letters_of(result)[0], "rules")
    with pikepdf.open(io.BytesIO(result)) as pdf:
        [link] = pdf.pages[0].Annots
        assert link.A.URI == "https://example.com/a"
        assert [float(side) for side in link.Rect] == pytest.approx(words[1:5], abs=3)
    [path] = pypdfium2.PdfDocument(result)[0].get_objects([pypdfium2.raw.FPDF_PAGEOBJ_PATH])
    assert path.get_bounds()[::2] == pytest.approx((words.left, words.right), abs=2)


def test_fields_stay_and_are_kept_clear_and_bookmarks_are_translated(translate):
    def add_form(pdf):
        field = Dictionary(Subtype=Name.Widget, FT=Name.Tx, T="name", V="Ada", TU="Your name")
        field.Rect = [110, 695, 300, 712]
        pdf.pages[0].Annots = [field := pdf.make_indirect(field)]
        pdf.Root.AcroForm = Dictionary(Fields=[field])
        with pdf.open_outline() as outline:
            outline.root.append(pikepdf.OutlineItem("Details", 0))

    result = translate(made(line(50, 700, "Family name"), change=add_form))
    assert max(letter.right for letter in letters_of(result)[0]) < 110
    with pikepdf.open(io.BytesIO(result)) as pdf:
        [field] = pdf.Root.AcroForm.Fields
        assert field.objgen == pdf.pages[0].Annots[0].objgen
        assert ("name", "Ada", scripted("Your name")) == (field.T, field.V, field.TU)
        assert (pdf.Root.Outlines.First.Title, pdf.Root.Lang) == (scripted("Details"), "ru")
    assert [item.text for item in translate.reported] == ["Ada"]


def test_what_had_to_be_set_very_small_is_listed(translate):
    original = made("48 696 30 13 re S " + line(50, 700, "Tax"))
    [after] = letters_of(
        translate(original, lambda text: "Imposto sobre o valor acrescentado", "pt")
    )
    assert all(
        48 < letter.left < 78 and 696 < letter.top < 709
        for letter in after
        if letter.text.isalpha()
    )
    assert [(item.kind, item.text) for item in translate.reported] == [("in_doubt", "Tax")]


def test_a_result_can_be_translated_again(translate):
    once = translate(made(INVOICE), shouted, "pt")
    twice = translate(once, lambda text: text.replace("AMOUNT", "Sum"), "pt")
    assert text_of(letters_of(twice)[0]) == text_of(letters_of(once)[0]).replace("AMOUNT", "Sum")


@pytest.mark.slow  # it may download a font
def test_chinese_is_set_wrapped_and_read_again(translate):
    chinese = "卖方应在三十日内将货物送至买方仓库，买方在到货当日逐箱检验。" * 2
    content = line(50, 700, "The seller delivers the goods to the") + line(
        50, 688, "warehouse of the buyer in a month."
    )
    result = translate(made(content), lambda text: chinese, "zh-Hans")
    assert text_of(letters_of(result)[0]).replace(" ", "") == chinese
    assert open_file(result, "a.pdf").passages == [chinese]


def test_chinese_in_a_font_that_is_only_named_is_read_and_removed(translate):
    def add_font(pdf):
        system = Dictionary(Registry="Adobe", Ordering="GB1", Supplement=2)
        name = Name("/STSong-Light")
        glyphs = Dictionary(Subtype=Name.CIDFontType0, BaseFont=name, CIDSystemInfo=system)
        pdf.pages[0].Resources.Font.Z = Dictionary(
            Subtype=Name.Type0, BaseFont=name, Encoding=Name("/GBK-EUC-H"), DescendantFonts=[glyphs]
        )

    def shown(x, y, text):
        return f"BT /Z 10 Tf {x} {y} Td <{text.encode('gbk').hex()}> Tj ET "

    original = made(
        shown(50, 700, "合") + shown(85, 700, "计") + shown(50, 650, "共3箱货物"), change=add_font
    )
    assert open_file(original, "a.pdf").passages == ["合计", "共3箱货物"]
    result = translate(original, {"合计": "Total", "共3箱货物": "3 boxes"}.get, "en")
    assert text_of(letters_of(result)[0]) == "Total 3 boxes"


def test_names_that_are_not_utf8_are_found_and_kept(translate):
    original = made(line(50, 700, "Hello", "T") + line(300, 700, "12", "T"), qdf=True)
    original = original.replace(b"/T ", b"/#CB#CE ")  # a Chinese name, in GBK
    assert text_of(letters_of(translate(original))[0]) == scripted("Hello 12")


def test_hebrew_runs_from_the_right_and_its_numbers_from_the_left(translate):
    hebrew = "שלום 120 עולם"
    result = translate(made(line(50, 700, "Hello to all the world")), lambda text: hebrew, "he")
    [after] = letters_of(result)
    lefts = [box_of(after, letter).left for letter in "ע120ש"]
    assert lefts == sorted(lefts)
    assert open_file(result, "a.pdf").passages == [hebrew]


def test_a_file_that_opens_without_a_password_keeps_its_restrictions(translate):
    locked = pikepdf.Encryption(owner="owner", allow=pikepdf.Permissions(print_highres=False))
    result = translate(made(line(50, 700, "Hello"), encryption=locked))
    assert text_of(letters_of(result)[0]) == scripted("Hello")
    with pikepdf.open(io.BytesIO(result)) as pdf:
        assert not pdf.allow.print_highres


def damage_second_page(pdf):
    pdf.pages[1].Contents.write(b"not deflated", filter=Name.FlateDecode)


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ({"change": damage_second_page}, "corrupt_file", "page 2"),
        ({"encryption": pikepdf.Encryption(owner="a", user="b")}, "encrypted_file", "password"),
        (
            {"change": lambda pdf: setattr(pdf.Root, "NeedsRendering", True)},
            "unsupported_file",
            "XFA",
        ),
    ],
)
def test_a_refusal_names_its_cause(options, code, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        open_file(made("", "", **options), "a.pdf")
    assert refusal.value.code == code


def test_forms_that_multiply_are_refused(monkeypatch):
    def nest(pdf):
        form = pdf.make_stream(b"", Subtype=Name.Form)
        for _ in range(20):
            resources = Dictionary(XObject=Dictionary(X=form))
            form = pdf.make_stream(b"/X Do /X Do", Subtype=Name.Form, Resources=resources)
        pdf.pages[0].Resources.XObject = Dictionary(X=form)

    monkeypatch.setattr(limits, "MAX_INSTRUCTIONS", 2000)
    with pytest.raises(LimitError, match="2,000 instructions"):
        open_file(made("/X Do", change=nest), "a.pdf")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.binary(max_size=12) | st.text("()\\%a\r\n").map(str.encode) | st.integers(-999, 999)
    )
)
def test_strings_are_read_as_pikepdf_writes_them(items):
    array = pikepdf.Array(
        [pikepdf.String(item) if isinstance(item, bytes) else item for item in items]
    )
    content = b"% a (comment\n" + array.unparse() + b"TJ BI /W 1 ID (\xff EI Q"
    found = [(match[1], match[2][:2]) for match in syntax.instructions(content) if match[2]]
    assert [operator for _, operator in found] == [b"TJ", b"BI", b"Q"]
    assert syntax.strings_and_numbers(found[0][0]) == items


TOKENS = (
    "BT ET q Q Tj TJ ' \" Td Tm T* Tf Tc Tz Tr cm re f S W n m l rg cs scn gs Do BDC EMC /H "
    "/Nothing 0 1 -1 12 300 99999999999999999999 .5 (Hello) (Two\\040words) (....) <4142> [ ] ( <<"
)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(st.sampled_from(TOKENS.split()), max_size=40))
def test_any_content_gives_a_file_that_opens(translate, tokens):
    original = made(
        line(50, 700, "First") + "BT /H 12 Tf 90 90 Td " + " ".join(tokens) + " (Last) Tj"
    )
    assert len(letters_of(translate(original))) == 1


def passages(content):
    return open_file(made(content), "a.pdf").passages


def test_a_loosely_justified_line_beside_another_column_stays_in_its_paragraph():
    rows = ["We bake all of our bread by hand and we", "deliver it to shops", "and homes nearby."]
    content = line(50, 700, rows[0]) + f"16 Tw {line(50, 688, rows[1])} 0 Tw "
    content += line(50, 676, rows[2])
    content += "".join(line(225, y, "it is a lot to do in a day or so") for y in (688, 676))
    assert any("deliver it to shops" in passage for passage in passages(content))


def test_the_words_of_a_heading_that_is_spaced_out_stay_together():
    assert passages(f"4 Tc {line(50, 700, 'OUR STORY')} {line(50, 600, 'TAX')}") == [
        *("OUR STORY", "TAX")
    ]


def test_a_drop_cap_is_a_part_of_its_word(translate):
    rows = ["hen our grandmother opened the first shop she had", "one oven and a bag of flour."]
    content = line(80, 700, rows[0]) + line(80, 688, rows[1]) + line(50, 688, "W", size=30)
    assert passages(content) == [f"W{' '.join(rows)}"]
    assert "W" not in text_of(letters_of(translate(made(content)))[0])


def test_a_cell_in_lower_case_does_not_join_the_one_above_it():
    rows = [("Code", "Product", "Colour"), ("A1", "Tea cup", "light blue")]
    cells = (
        line(50 + 70 * column, 700 - 12 * row, text)
        for row, texts in enumerate(rows)
        for column, text in enumerate(texts)
    )
    assert {"Colour", "light blue"} <= set(passages("".join(cells)))


def test_each_footnote_is_a_paragraph():
    note = "The results cover the whole of the year from January until December."
    content = "".join(line(50, y + 3, n, size=6) + line(56, y, note) for n, y in ((1, 99), (2, 87)))
    assert [passage.strip() for passage in passages(content)] == [note]


def test_the_line_that_strikes_a_price_out_moves_with_it(translate):
    original = made(line(50, 700, "Was 59.00 now 45.00") + "72.5 702.7 25 0.6 re f")
    result = translate(original, lambda text: text.replace("Was", "Custava antes"), "pt")
    price = box_of(letters_of(result)[0], "59.00")
    strokes = pypdfium2.PdfDocument(result)[0].get_objects([pypdfium2.raw.FPDF_PAGEOBJ_PATH])
    [(left, bottom, right, _)] = (stroke.get_bounds() for stroke in strokes)
    assert (left, right) == pytest.approx((price.left, price.right), abs=1)
    assert price.bottom < bottom < price.top


def test_letters_that_are_outlines_on_a_typed_page_are_listed():
    def blobs(widths):
        return "".join(
            f"{x} 600 m {x + 1} 612 l {x + w} 600 l f "
            for x, w in zip(range(50, 500, 9), widths, strict=False)
        )

    for widths, count in (((7, 5, 8, 3, 6, 7, 8), 1), ((7,) * 7, 0)):  # a word, and some stars
        assert len(open_file(made(INVOICE + " " + blobs(widths)), "a.pdf").reported) == count


def test_a_cell_that_is_cut_off_leaves_the_next_amount_in_its_column(translate):
    cut = "q 48 695 102 14 re W n " + line(50, 700, "Paid for the September deliveries") + "Q "
    original = made(cut + line(155, 700, "26406576"))
    assert open_file(original, "a.pdf").passages[0] == "Paid for the September"
    before, after = (letters_of(data)[0] for data in (original, translate(original)))
    assert box_of(after, "26406576")[1:5] == box_of(before, "26406576")[1:5]


def test_a_line_that_is_drawn_in_bands_is_translated_once_and_not_in_bold(translate):
    bands = (f"q 48 {y} 200 {height} re W n " for y, height in ((690, 9), (699, 5), (704, 9)))
    result = translate(made("".join(band + line(50, 700, "Fresh bread") + "Q " for band in bands)))
    assert (pixels(result) == pixels(translate(made(line(50, 700, "Fresh bread"))))).all()
    assert text_of(letters_of(result)[0]) == scripted("Fresh bread")


def test_an_index_that_is_drawn_last_moves_with_its_word(translate):
    content = line(50, 700, "The room has CO") + line(136, 700, "in its air today.")
    content += line(50, 600, "The end") + line(129, 698, "2", size=7)
    assert passages(content) == ["The room has CO₂ in its air today.", "The end"]


def test_a_drop_cap_leaves_the_line_under_it_in_order():
    rows = ["hen our grandmother opened the first shop she had", "one oven and a bag of flour and"]
    content = line(80, 700, rows[0]) + line(80, 688, rows[1]) + line(50, 688, "W", size=30)
    content += line(50, 676, "little else to her name.")
    assert " ".join(passages(content)) == f"W{' '.join(rows)} little else to her name."


def test_the_rules_and_boxes_of_a_typed_receipt_are_not_code():
    rows = ["=" * 24, "| Fresh bread | 2 |", "[x] Paid in cash", "=" * 24]
    content = "".join(line(50, 700 - 12 * row, text, "C") for row, text in enumerate(rows))
    found = " ".join(passages(content))
    assert "Fresh bread" in found and "Paid in cash" in found
    assert passages(line(50, 700, "Total = 5", "C")) == ["Total = 5"]


def test_a_journals_sign_on_the_key_of_a_letter_keeps_its_font():
    def rename(pdf):
        pdf.pages[0].Resources.Font.B.BaseFont = Name("/AdvPS3FDD77")

    content = "BT /H 10 Tf 50 700 Td (It holds where T) Tj /B 10 Tf (Z) Tj /H 10 Tf (0 only.) Tj ET"
    [passage] = open_file(made(content, change=rename), "a.pdf").passages
    assert "TZ0" not in passage and passage.startswith("It holds where T<")


def test_captions_side_by_side_keep_a_gap_as_they_grow(translate):
    captions = {50: ("Fresh bread from", "our own oven"), 190: ("Good coffee from", "the hills")}
    content = "".join(
        line(x, 700 - 12 * row, text)
        for x, rows in captions.items()
        for row, text in enumerate(rows)
    )
    result = translate(made(content), lambda text: " ".join(text[0] * 30), "pt")
    letters = letters_of(result)[0]
    end = max(letter.right for letter in letters if letter.text == "F")
    assert min(letter.left for letter in letters if letter.text == "G") - end > 25


def test_words_that_overlap_in_a_swapped_font_are_one_sentence():
    content = line(50, 700, "Enter the amount on your ") + line(150, 700, "earned income", "B")
    assert passages(content) == ['Enter the amount on your <span id="0">earned income</span>']


def test_capitals_in_two_columns_with_one_actual_text_are_both_translated(translate):
    cells = line(50, 700, "NAME") + line(300, 700, "ADDRESS")
    content = f"/Span <</ActualText (name\\taddress)>> BDC {cells} EMC"
    assert passages(content) == ["NAME", "ADDRESS"]
    assert text_of(letters_of(translate(made(content)))[0]) == scripted("NAME ADDRESS")
