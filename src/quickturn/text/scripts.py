"""Simplified and Traditional characters."""

import re
from functools import cache
from typing import TYPE_CHECKING

from quickturn.text.languages import HAN_RANGE, SIMPLIFIED, TRADITIONAL

if TYPE_CHECKING:
    from opencc import OpenCC


# Only these go to OpenCC, which takes a C string and so cannot carry a NUL.
_HAN = re.compile(f"[{HAN_RANGE}]+")
_TO = {SIMPLIFIED: "tw2s", TRADITIONAL: "s2tw"}  # Taiwan's character forms, not its vocabulary


def load_chinese_converter(script: str) -> None:
    """Takes 0.1 s a direction, so it is called off the event loop."""
    _converter("t2s")
    _converter(_TO[script])


def chinese_script_of(text: str) -> str | None:
    """None where every character is the same in both."""
    han = "".join(_HAN.findall(text))
    traditional = sum(a != b for a, b in zip(han, _converter("t2s").convert(han), strict=False))
    # Big5 holds no Simplified forms.
    simplified = han.encode("big5", "replace").decode("big5").count("?")
    if traditional == simplified == 0:
        return None
    return TRADITIONAL if traditional > simplified else SIMPLIFIED


def to_chinese_script(text: str, script: str) -> str:
    converter = _converter(_TO[script])
    return _HAN.sub(lambda run: converter.convert(run[0]), text)


@cache
def _converter(config: str) -> "OpenCC":
    from opencc import OpenCC

    return OpenCC(config)


UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
