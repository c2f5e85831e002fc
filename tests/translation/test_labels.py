"""The labels of invoices and forms, on which small models stumble."""

import pytest

from quickturn.translation.protection.labels import without_gloss
from quickturn.translation.protection.spans import apply_edits, find_spans
from quickturn.translation.spelling.number_sign import number_sign_edits


@pytest.mark.parametrize(
    "text",
    ["Invoice number: INV-2031", "Invoice INV-2031", "Invoice No: 2031", "Invoice #: 42183017"],
)
def test_a_label_before_a_code_is_translated(firefox, text):
    translation = firefox.translate(text, source="en", to="pt").text
    assert "fatura" in translation.lower() and "não" not in translation.lower()
    assert translation.endswith(text.split()[-1])


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("Account No.", "Account number"),
        ("INVOICE NO: AB-1234", "INVOICE NUMBER: AB-1234"),
        ("Voucher No.: 55", "Voucher number: 55"),
        ("Where is order no. 5512?", "Where is order number 5512?"),
        ("Hell no.", None),
        ("Yes or No: 3", None),
        ("Can I change the order? No.", None),
        ("It is the order no one wanted.", None),
        ("I said no. 5 times.", None),
    ],
)
def test_no_is_spelled_out_only_where_it_means_number(text, spelled):
    assert apply_edits(text, number_sign_edits(text, find_spans(text))) == (spelled or text)


@pytest.mark.parametrize(
    ("source", "output", "kept"),
    [
        ("Oravel Stays Ltd.", "Oravel Stays Ltd. (em inglês).", "Oravel Stays Ltd."),
        ("North Wales", "Gales do Norte (em inglês)", "Gales do Norte"),
        ("VAT included", "IVA (incluído)", None),
        ("Price (net)", "O preço (líquido)", None),
    ],
)
def test_a_remark_that_the_model_added_in_brackets_is_dropped(source, output, kept):
    assert without_gloss(source, output) == (kept or output)


@pytest.mark.parametrize("title", ["Long Sleeve Cotton Top", "Classic Varsity Top"])
def test_a_products_title_is_no_name_and_keeps_its_capital(firefox, title):
    translation = firefox.translate(title, source="en", to="pt").text
    assert translation[0].isupper() and not {"Long", "Cotton", "Classic"} & set(translation.split())
