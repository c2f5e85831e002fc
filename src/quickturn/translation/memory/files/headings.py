"""What a header cell says of its column: "EN", "Chinese (Traditional)", "英文", "Source text"."""

import re
from contextlib import suppress
from typing import NamedTuple

from quickturn.runtime.errors import InputError
from quickturn.text.languages import CHINESE, CODES, TRADITIONAL, canonical, language_name
from quickturn.translation.memory.entries import fold

_LONGEST = 60
_ROLES = {
    "source_lang": "source-lang source-language src-lang 源语言 源語言",
    "target_lang": "target-lang target-language tgt-lang 目标语言 目標語言",
    "source": "source src original term 原文 源文 术语 術語",
    "target": "target tgt translation 译文 譯文 翻译 翻譯",
}
# Each language's own name and its Chinese names, besides the English one.
_OTHER_NAMES = {
    "en": "英文 英语 英語",
    "zh-Hans": "chinese mandarin cn 中文 汉语 漢語 简体中文 簡體中文 简体",
    "zh-Hant": "繁体中文 繁體中文 繁体 繁體",
    "ar": "العربية 阿拉伯文 阿拉伯语",
    "de": "deutsch 德文 德语",
    "es": "español 西班牙文 西班牙语",
    "fr": "français 法文 法语",
    "id": "印尼文 印尼语",
    "it": "italiano 意大利文 意大利语",
    "ja": "jp 日本語 日文 日语",
    "ko": "한국어 韩文 韩语",
    "nl": "nederlands 荷兰文 荷兰语",
    "pl": "polski 波兰文 波兰语",
    "pt": "português 葡萄牙文 葡萄牙语",
    "ru": "русский 俄文 俄语",
    "th": "ไทย 泰文 泰语",
    "tr": "türkçe 土耳其文 土耳其语",
    "vi": "越南文 越南语",
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words.split()}
_CODE_OF = {language_name(code).casefold(): code for code in CODES} | {
    word: code for code, words in _OTHER_NAMES.items() for word in words.split()
}
_FILLERS = {"text", "name", "simplified", "traditional"}


class Heading(NamedTuple):
    role: str | None = None
    language: str | None = None
    doubtful: bool = False


def heading(cell: str) -> Heading:
    if len(cell) > _LONGEST:
        return Heading()
    cell = fold(cell).casefold().strip(":*")
    cell = re.sub("(?<=[文语語])(?:名称|名稱|品名|名)$", "", cell)  # "英文名称" is "English name"
    if role := _ROLE_OF.get(re.sub("[ _]", "-", cell)):
        return Heading(role)
    if language := _language(cell):
        return Heading(None, language, doubtful=cell in ("id", "no"))
    outside, _, bracketed = cell.removesuffix(")").partition("(")
    words = [word for word in re.split("[ _:,]+", outside) if word and word not in _FILLERS]
    roles = [_ROLE_OF[word] for word in words if word in _ROLE_OF]
    rest = " ".join(word for word in words if word not in _ROLE_OF)
    language = _language(rest or bracketed)
    if rest and not language:
        return Heading()
    if language in CHINESE and re.search(r"traditional|taiwan|hong kong|\b(tw|hk)\b|繁", cell):
        language = TRADITIONAL
    # "Target term" is the target, and "English term" may be either side.
    role = "target" if "target" in roles else "source" if roles else None
    return Heading(None if language and "term" in words else role, language)


def language_of(cell: str) -> str | None:
    return heading(cell).language


def _language(words: str) -> str | None:
    # Narrower than `canonical`, to which "de-luxe" is German.
    if re.fullmatch(r"[a-z]{2,3}([-_ ](han[st]|latn|cyrl))?([-_ ]([a-z]{2}|\d{3}))?", words):
        with suppress(InputError):
            return canonical(words.replace(" ", "-"))
    return _CODE_OF.get(words)
