import pytest

from quickturn.runtime.errors import InputError
from quickturn.translation.messages import Options
from tests.translation.scripted import Scripted, service_over, through


@pytest.mark.parametrize(("source", "target"), [("de", "en"), ("en", "ja"), ("en", "klingon")])
def test_an_unsupported_pair_names_the_pairs_and_how_to_add_one(translating, source, target):
    with pytest.raises(InputError, match=r"Available: en to de, fr, ro.*--translator"):
        translating.translate("Hello", to=target, source=source)


def test_the_same_language_returns_the_text(translating):
    result = translating.translate("  Hello,  you\r\n", to="EN-US", source="en")
    assert (result.text, result.model) == ("  Hello,  you\r\n", "none")


def test_chinese_scripts_convert_without_a_model_and_leave_code_alone(translating):
    simplified, traditional = "这里的头发很好。`头发`", "這裡的頭髮很好。`头发`"
    assert translating.translate(simplified, to="zh-TW").text == traditional
    assert translating.translate(traditional, to="zh-CN", source="zt").text == simplified
    assert translating.translate("謝謝", to="zh-Hans", source="zh").text == "谢谢"


def test_models_read_and_write_simplified():
    assert (
        through(lambda _: "这个软件很好。", "It is good.", target="zh-Hant").text
        == "這個軟件很好。"
    )
    for source in ("zh-Hant", "zh"):
        assert (
            through({"这个很好": "It is good"}.get, "這個很好", source, "en").text == "It is good"
        )


async def test_a_pair_with_no_model_goes_through_english():
    first = Scripted({"订单X11到了。": "Order X11 has arrived."}.get, "zh-en")
    second = Scripted({"Order X11 has arrived.": "Bestellung X11 ist da."}.get, "en-de")
    service = service_over({("zh", "en"): first, ("en", "de"): second})
    [result] = await service.translate(["訂單#A-10293到了。"], Options("de"))
    assert (result.text, result.model) == ("Bestellung #A-10293 ist da.", "zh-en+en-de")
    assert {("zh-Hant", "de"), ("zh-Hans", "zh-Hant"), ("en", "de")} <= service.pairs()
    assert ("de", "en") not in service.pairs()
