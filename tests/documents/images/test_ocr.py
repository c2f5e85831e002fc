import pytest
from PIL import Image

from quickturn.documents.images.ocr import read_paragraphs
from quickturn.runtime.errors import InputError
from tests.pictures import BODY, HEADING, is_notice, notice, reads_as, saved, write
from tests.support import SHARED_DATA, needs_shared


def test_lines_are_joined_and_boxed(translating):
    body, heading = found = translating.read_image(saved(notice()))
    assert is_notice(found)
    assert len(body.lines) == 2
    assert heading.box == pytest.approx((32, 150, 300, 42), abs=15)
    assert heading.line_height_px > 1.4 * body.line_height_px


@pytest.mark.parametrize("degrees", [90, 180, 270, 12])
async def test_a_page_is_read_at_any_angle(translating, degrees):
    page = notice().rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    assert is_notice(await read_paragraphs(translating.models, page))


@pytest.mark.parametrize("ink", [(0, 0, 0), (255, 255, 255)])
def test_ink_is_read_on_a_transparent_ground_of_its_own_colour(translating, ink):
    assert is_notice(translating.read_image(saved(notice("RGBA", (*ink, 0), (*ink, 255)))))


def test_only_the_area_is_read_and_boxes_are_in_the_whole_image(translating):
    [heading] = translating.read_image(saved(notice()), (0, 120, 9000, 9000))
    assert reads_as(heading.text, HEADING)
    assert heading.box.y > 135
    with pytest.raises(InputError, match="560 by 220"):
        translating.read_image(saved(notice()), (600, 0, 10, 10))


def test_a_long_screenshot_loses_and_doubles_no_line(translating):
    image = Image.new("RGB", (300, 2400), "white")
    for row in range(24):
        write(image, (20, 30 + 97 * row), f"Order {row} shipped")
    found = translating.read_image(saved(image))
    assert len(found) == 24
    assert all(reads_as(p.text, f"Order {row} shipped") for row, p in enumerate(found))


def test_small_print_on_a_large_page_is_found(translating):
    image = write(Image.new("RGB", (1700, 1000), "white"), (40, 40), HEADING, 70)
    found = translating.read_image(saved(write(image, (40, 300), BODY, 14)))
    assert is_notice(found[::-1])


@pytest.mark.parametrize("size", [(1, 1), (200, 120), (3, 900)])
def test_a_blank_image_has_no_text(translating, size):
    assert translating.read_image(saved(Image.new("RGB", size))) == []


@needs_shared
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("paddle-00009282.jpg", "不可漂白"),
        ("paddle-1.jpg", "研究中心"),
        ("easy-japanese.jpg", "禁止"),
    ],
)
def test_photos_of_labels_and_signs_are_read(translating, name, words):
    assert any(words in p.text for p in translating.read_image(SHARED_DATA / "images" / name))


async def test_a_footer_under_a_scanned_page_of_larger_text_is_found(translating):
    page = Image.new("RGB", (1700, 2200), "white")
    for row in range(6):
        write(page, (100, 100 + 90 * row), "Your order has left our warehouse today", 60)
    write(page, (100, 2000), "Registered in Dublin", 16)
    found = await read_paragraphs(translating.models, page)
    assert reads_as(found[-1].text, "Registered in Dublin")
