"""Language tags as the catalog and the models know them."""

import re
from functools import lru_cache

HAN = "\u3400-\u9fff\U00020000-\U000323af"  # for a class in a regular expression


@lru_cache(maxsize=256)
def base_code(tag: str) -> str:
    """`zh` from `ZH`, `zh-CN` or `zh_Hans`."""
    return re.split("[-_]", tag.strip().lower())[0]


def is_spaced(tag: str) -> bool:
    """Whether the language puts spaces between its words."""
    return base_code(tag) not in ("zh", "zt", "yue", "ja", "th", "lo", "my", "km", "bo")


def spoken_code(tag: str) -> str:
    """As `base_code`, but the same for every way of writing one spoken language."""
    code = base_code(tag)
    return {"zt": "zh", "cmn": "zh", "pb": "pt", "nb": "no"}.get(code, code)
