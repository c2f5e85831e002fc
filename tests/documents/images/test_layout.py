import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.documents.images.drawing import LEFT, FreeSpace, _guess_alignment
from quickturn.documents.images.geometry import RotatedRect
from quickturn.documents.images.layout import (
    PrintedLine,
    find_blocks,
    in_reading_order,
    split_paragraphs,
)
from quickturn.documents.images.text_style import TextStyle, measure_style


def line(text, frame):
    return PrintedLine(text, 1, TextStyle(frame, (0, 0, 0), (255, 255, 255), 1.5))


def block(text, left=0, top=0):
    """Set at 20 pixels, with a line for each "|"."""
    lines = []
    for row, words in enumerate(text.split("|")):
        width = sum(9 if c.isascii() else 20 for c in words)
        height = 20 / line(words, RotatedRect(0, 0, 1, 1)).size_px
        lines.append(line(words, RotatedRect(left + width / 2, top + 26 * row, width, height)))
    return split_paragraphs(lines)


@pytest.mark.parametrize(
    ("lines", "paragraphs"),
    [
        ("We sent your order to|Paris on Monday.", "We sent your order to Paris on Monday."),
        ("This is a long trans-|lation of it.", "This is a long translation of it."),
        ("It is memory-|efficient and very fast too.", "It is memory-efficient and very fast too."),
        (
            "我上周订了一件蓝色夹克，到现|在还没有收到。",
            "我上周订了一件蓝色夹克，到现在还没有收到。",
        ),
        ("PHO CAPITAL|107 State Street|Montpelier Vermont", None),
        ("Keep the receipt|Pack the item in its box|Take it to the post office", None),
        ("1. Open the box and take it out|2. Plug it in", None),
        ("Name: the blue winter jacket|Size: large", None),
        ("最高洗涤温度30℃|常规程序|不可漂白", None),
        ("umol/L|umol/L|g/L", None),
        ("• Delivery to your door|Assembly by our staff", None),
        ("United Kingdom|sales@shop.example", None),
    ],
)
def test_wrapped_lines_are_joined_and_lists_are_not(lines, paragraphs):
    assert "|".join(p.text for p in block(lines)) == (paragraphs or lines)


def test_columns_of_prose_are_read_in_turn_and_tables_by_row():
    prose = "the parcel left our|warehouse today and|will arrive on Monday"
    columns = [p for left in (0, 300) for top in (0, 120) for p in block(prose, left, top)]
    assert in_reading_order(columns[::-1]) == columns
    [heading] = split_paragraphs([line("Cleaning", RotatedRect(50, 260, 100, 30))])
    assert in_reading_order([heading, *columns]) == [*columns, heading]
    cells = [p for top in (0, 40) for left in (0, 300) for p in block("Jacket", left, top)]
    assert in_reading_order(cells[::-1]) == cells


sides, places = st.floats(4, 300), st.floats(0, 300)
frames = st.builds(RotatedRect, places, places, sides, sides, st.sampled_from([0, 3, 90, 180]))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(frames, max_size=12), st.sampled_from(["a", "Word-", "好的", "the end of it."]))
def test_every_line_comes_out_exactly_once(frames, text):
    lines = [[line(text, frame) for frame in found] for found in find_blocks(frames)]
    ordered = in_reading_order([p for found in lines for p in split_paragraphs(found)])
    assert sorted(id(one) for p in ordered for one in p.lines) == sorted(
        id(one) for found in lines for one in found
    )
    assert bool(ordered) == bool(frames)


def test_an_item_of_a_list_keeps_to_the_left_whatever_space_it_has():
    [item] = block("2. Returns are free", left=300)
    assert _guess_alignment(item, FreeSpace(300, 5, 0, 0), np.array([item.rect.corners])) == LEFT


def test_a_link_does_not_give_its_colour_to_its_line():
    image = np.full((40, 600, 3), 255, np.uint8)
    for x in range(10, 590, 10):
        image[10:30, x : x + 3] = (0, 0, 238) if 300 < x < 450 else (40, 40, 40)
    assert measure_style(image, RotatedRect(300, 20, 600, 40)).colour == (40, 40, 40)
