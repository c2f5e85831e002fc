import asyncio
import io
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from quickturn.documents.images import typesetting
from quickturn.documents.images.drawing import place_translations
from quickturn.documents.images.layout import PrintedParagraph
from quickturn.documents.images.ocr import read_paragraphs
from quickturn.documents.images.service import RegionLanguages
from quickturn.documents.images.typesetting import Typesetter
from quickturn.runtime.errors import InputError, ModelError
from quickturn.translation.messages import Options
from tests.pictures import HEADING, is_notice, notice, opened, reads_as, saved, write


def test_the_heading_comes_first_and_the_picture_reads_as_the_translation(firefox):
    first, second, whole = firefox.stream_image(saved(notice()), to="pt")
    assert reads_as(first.text, HEADING)
    assert whole.regions == (second, first)
    assert (second.source, second.target) == ("en", "pt")
    assert "casa" in second.translation
    assert reads_as(" ".join(p.text for p in firefox.read_image(whole.data)), whole.text)


def test_the_review_says_that_an_animation_has_lost_its_other_frames(firefox):
    first, second = (Image.new("RGB", (64, 64), colour) for colour in ("white", "black"))
    first.save(file := io.BytesIO(), "PNG", save_all=True, append_images=[second])
    [item] = firefox.translate_image(file.getvalue(), to="pt").review
    assert (item.kind, item.text) == ("untranslated", "2 frames")


def test_a_translation_keeps_to_its_button_and_its_colours(firefox):
    image = Image.new("RGB", (420, 140), (238, 240, 243))
    ImageDraw.Draw(image).rectangle((100, 40, 309, 99), (20, 60, 200))
    write(image, (116, 54), "Track my order", 26, "yellow")
    done = firefox.translate_image(saved(image), to="pt", source="en")
    after = np.asarray(opened(done.data))
    changed = (after != np.asarray(image)).any(axis=2)
    assert changed.sum() == changed[40:100, 100:310].sum() > 200
    button = after[40:100, 100:310].reshape(-1, 3)
    assert tuple(np.median(button, axis=0)) == (20, 60, 200)
    assert button[button[:, 0].argmax()] == pytest.approx((255, 255, 0), abs=50)


def test_lines_of_one_style_get_one_size(firefox):
    image = write(Image.new("RGB", (330, 330), "white"), (20, 15), "Menu", 44)
    items = ["Account", "Pay my bills", "News", "Sign up now", "Help"]
    for index, item in enumerate(items):
        write(image, (20, 90 + 46 * index), item, 22)
    found = asyncio.run(read_paragraphs(firefox.models, image))
    longer = {3: "Cadastre-se agora mesmo na loja"}
    translations = {
        PrintedParagraph.from_scanned(one): longer.get(index, "Item")
        for index, one in enumerate(found)
    }
    fonts = partial(typesetting.find_fonts, firefox.models, language="pt")
    heading, *sizes = (
        placement.layout.size_px
        for placement in place_translations(np.array(image), translations, fonts)
    )
    assert len(sizes) == len(items) and len(set(sizes)) == 1
    assert 14 < sizes[0] < 21 and heading > 38


@pytest.mark.slow  # it may download a font
def test_the_source_applies_to_short_lines_beside_chinese_and_that_is_listed(firefox):
    image = Image.new("RGB", (420, 260), "white")
    for index, text in enumerate(["Minha casa", "Livros", "Obrigado"]):
        write(image, (20, 20 + 70 * index), text)
    [face, *_] = typesetting.find_fonts(firefox.models, "订单客服", "zh-Hans")
    for y, label in ((20, "订单"), (160, "客服")):
        ImageDraw.Draw(image).text((320, y), label, "black", face.load(26))
    done = firefox.translate_image(saved(image), to="en", source="pt")
    assert all(word in done.text.lower() for word in ("book", "thank"))
    assert [item.text for item in done.review if item.kind == "untranslated"] == ["订单", "客服"]


def test_cells_that_stand_close_together_are_read_apart(firefox):
    image = Image.new("RGB", (420, 130), "white")
    canvas = ImageDraw.Draw(image)
    x = 30
    for text in ("Product", "Quantity", "Amount"):
        write(image, (x + 4, 30), text)
        right = x + 8 + ImageFont.load_default(24).getlength(text)
        canvas.rectangle((x, 28, right, 100), outline="black")
        x = right
    assert len(firefox.read_image(saved(image))) == 3


def test_nothing_outside_the_area_changes_and_transparency_stays(firefox):
    image = notice("RGBA", (0, 0, 0, 0))
    done = firefox.translate_image(saved(image), to="pt", source="en", area=(0, 120, 560, 100))
    before, after = np.asarray(image)[..., 3], np.asarray(opened(done.data))[..., 3]
    assert (before[:120] == after[:120]).all()
    assert (before[120:] != after[120:]).any()
    assert (after[120:] == 0).mean() > 0.7


def test_every_page_of_a_tiff_is_translated(firefox):
    data = saved(notice(), "TIFF", save_all=True, append_images=[notice().rotate(90, expand=True)])
    done = firefox.translate_image(data, to="pt")
    assert [region.page for region in done.regions] == [0, 0, 1, 1]
    (pages := opened(done.data)).seek(1)
    assert pages.size == (220, 560)
    with pytest.raises(InputError, match="only TIFF"):
        firefox.translate_image(data, to="pt", output_format="png")


def test_an_image_that_is_in_the_target_language_is_left_alone(firefox):
    done = firefox.translate_image(saved(notice()), to="en")
    assert is_notice(done.regions)
    assert np.array_equal(opened(done.data), notice())


def test_a_language_that_cannot_be_read_or_translated_is_named(firefox):
    german = "Ihr Paket hat heute unser Lager verlassen\nund wird am Montag bei Ihnen ankommen."
    data = saved(write(Image.new("RGB", (560, 120), "white"), (30, 25), german))
    with pytest.raises(InputError, match="no model from German"):
        firefox.translate_image(data, to="pt")
    with pytest.raises(InputError, match="Russian cannot be read"):
        firefox.translate_image(data, to="en", source="ru")


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        (None, {"最高洗涤温度": "zh-Hans", "西": "zh-Hans", "Meters/bonwe": "en", "30.5": None}),
        ("zh", {"最高洗涤温度": "zh-Hans", "Meters/bonwe": None}),
        ("pt", {"Sair": "pt", "Ver pedido 订单": "pt", "订单": None}),
        (None, {"Hotel": "pt", "A sua encomenda saiu hoje do nosso armazém.": "pt", "穴": None}),
    ],
)
async def test_labels_take_the_language_of_their_neighbours(firefox, source, wanted):
    sources = RegionLanguages(firefox.translation, Options("en", source))
    decided = await sources.decide([(text, text) for text in wanted])
    assert dict(decided + await sources.decide([], last=True)) == wanted


def test_a_font_is_downloaded_where_the_system_has_none(firefox, monkeypatch):
    monkeypatch.setattr(typesetting, "system_fonts", dict)
    faces = typesetting.find_fonts(firefox.models, "Привет, Việt Nam 😊", "ru", bold=True)
    assert all(any(face.has_glyph(letter) for face in faces) for letter in "ПриветViệt")
    with pytest.raises(ModelError, match=r"U\+0BA4.*`font` setting"):
        typesetting.find_fonts(firefox.models, "த", "ta")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text("ab W(),-/", min_size=1, max_size=80), st.integers(40, 400))
def test_wrapping_loses_nothing_and_stays_within_the_width(firefox, text, width):
    layout = Typesetter(text, typesetting.find_fonts(firefox.models, text, "en")).fit(
        20, 1.3, width, 300
    )
    assert "".join("".join(layout.lines).split()) == "".join(text.split())
    assert layout.width <= width
