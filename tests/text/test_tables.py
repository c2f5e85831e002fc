import pytest

from quickturn.text.tables import detect_separator


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("name,price\nhat,5\n", ","),
        ("Prices, 2027\nname;price\nhat;5,50\n", ";"),
        ("Hello, world\tHallo, Welt\n", "\t"),
        ('"a;b",c\n"d;e",f\n', ","),
        ("one column\n", ","),
    ],
)
def test_the_separator_is_the_one_that_makes_a_table(text, separator):
    assert detect_separator(text) == separator
