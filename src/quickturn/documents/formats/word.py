"""Word documents."""

import re
from functools import partial

from lxml import etree

from quickturn.documents.formats.ooxml import (
    CODE_STYLE,
    Element,
    OfficeFile,
    Package,
    has_style,
    local,
    sibling_tag,
)
from quickturn.documents.formats.segments import OutputOptions, SegmentedDocument
from quickturn.text.lines import is_right_to_left

_NUMBER = re.compile(r"%([1-9])")
_STAND_IN = re.compile(r"(?<!\d)1([1-9])(?!\d)")  # 11 for %1: a model would spell a small one out
_WORD = re.compile(r"[^\W\d_]{2}|[\u4e00-\ud7a3]")  # one letter is a bullet, or part of a code
_EASTERN_NUMERALS = ("chinese", "taiwanese", "ideograph", "japanese", "korean")


def add_labels(file: SegmentedDocument, numbering: Element) -> None:
    for label in numbering.iter("{*}lvlText"):
        text = label.get(sibling_tag(label, "val"), "")
        if _WORD.search(text):
            file.add_text(_NUMBER.sub(r"1\1", text), partial(_put, label, text))


def _put(label: Element, old: str, translation: str) -> None:
    new = _STAND_IN.sub(r"%\1", translation)
    if sorted(_NUMBER.findall(new)) == sorted(_NUMBER.findall(old)):
        label.set(sibling_tag(label, "val"), new)


def use_digits(numbering: Element) -> None:
    """For a reader who does not know 一, 二, 三."""
    for element in numbering.iter("{*}numFmt", "{*}lvlText"):
        value = element.get(name := sibling_tag(element, "val"), "")
        if value.startswith(_EASTERN_NUMERALS):
            element.set(name, "decimal")
        elif "、" in value:
            element.set(name, value.replace("、", "."))


MAIN = r"wordprocessingml\.document\.main"

_STORIES = (MAIN, "footnotes|endnotes", "header|footer", r"wordprocessingml\.comments")
_TITLE_STYLE = re.compile(r"(?i)title|heading ?1")
_TITLE_CHARACTERS = 150
_LOCALES = {"zh-Hans": "zh-CN", "zh-Hant": "zh-TW", "ja": "ja-JP", "ko": "ko-KR"}
# Word rejects properties out of the schema's order. These are the ones that come after each.
_AFTER = {
    "bidi": "adjustRightInd snapToGrid spacing ind contextualSpacing mirrorIndents suppressOverlap "
    "jc textDirection textAlignment textboxTightWrap outlineLvl divId cnfStyle rPr sectPr "
    "pPrChange",
    "rtl": "cs em lang eastAsianLayout specVanish oMath rPrChange",
}


class WordDocument(OfficeFile):
    def __init__(self, package: Package) -> None:
        super().__init__(package, ".docx", (*_STORIES, "styles", "numbering"))
        self._stories, self._styles = self.edit(*_STORIES), self.edit("styles")
        self._titles, self._code = self._named(_TITLE_STYLE), self._named(CODE_STYLE)
        for story in self._stories:
            # Deleted words are no part of their sentence, but a reviewer still reads them.
            for paragraph in list(story.iter("{*}p", "{*}del", "{*}moveFrom")):
                self._paragraph(paragraph)
            self.add_descriptions(story)
        self.add_drawings()
        self._numbering = self.edit("numbering")
        for root in self._numbering:
            add_labels(self, root)
        if self.title is None and self.passages and len(self.passages[0]) <= _TITLE_CHARACTERS:
            self.title = 0

    def _named(self, pattern: re.Pattern[str]) -> re.Pattern[str]:
        """Matches the ids of the styles with such names. A Chinese Word numbers its ids."""
        ids = [
            style.get(sibling_tag(style, "styleId"), "")
            for root in self._styles
            for style in root.iterchildren("{*}style")
            for name in style.iterchildren("{*}name")
            if pattern.fullmatch(name.get(sibling_tag(name, "val"), "").replace(" ", ""))
        ]
        return re.compile("|".join([pattern.pattern, *map(re.escape, ids)]))

    def _paragraph(self, paragraph: Element) -> None:
        in_formula = local(paragraph) != "p" and any(map(len, paragraph.iterancestors("{*}oMath")))
        if in_formula or not len(paragraph):
            return
        styled = local(paragraph[0]) == "pPr"
        if not (styled and has_style(paragraph[0], "pStyle", self._code)):
            is_title = styled and has_style(paragraph[0], "pStyle", self._titles)
            self.add_paragraph(paragraph, is_title)

    def save(self, target: OutputOptions) -> bytes:
        for root in (*self._stories, *self._styles):
            set_language(root, target.language)
        for story in self._stories:
            set_direction(story, is_right_to_left(target.language))
            # Word would fill a bound control with the old words again.
            etree.strip_elements(story, "{*}dataBinding", with_tail=False)
        for root in self._numbering if target.language not in _LOCALES else ():
            use_digits(root)
        self._stories = self._styles = self._numbering = []
        return super().save(target)


def set_language(root: Element, language: str) -> None:
    """Or the spelling checker underlines every word."""
    script = "eastAsia" if language in _LOCALES else "bidi" if is_right_to_left(language) else "val"
    for element in root.iter(sibling_tag(root, "lang")):
        element.set(sibling_tag(root, script), _LOCALES.get(language, language))


def set_direction(story: Element, right_to_left: bool) -> None:
    for owner, name in (("p", "bidi"), ("r", "rtl")):
        tag, properties_tag = sibling_tag(story, name), sibling_tag(story, f"{owner}Pr")
        etree.strip_elements(story, tag, with_tail=False)
        for element in story.iter(sibling_tag(story, owner)) if right_to_left else ():
            if (properties := element.find(properties_tag)) is None:
                element.insert(0, properties := element.makeelement(properties_tag))
            later = (
                i for i, child in enumerate(properties) if local(child) in _AFTER[name].split()
            )
            properties.insert(next(later, len(properties)), element.makeelement(tag))
