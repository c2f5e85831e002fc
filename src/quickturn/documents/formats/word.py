"""Word documents: the body, text boxes, notes, headers, comments, tracked changes and numbering."""

import re
from functools import partial

from lxml import etree

from quickturn.documents.formats.archive import Element, local_name, qualify
from quickturn.documents.formats.ooxml import (
    CODE_STYLE,
    EAST_ASIAN_LOCALES,
    OfficeDocument,
    get_attribute,
    has_style,
    locale_of,
)
from quickturn.documents.formats.segments import InputFile, OutputOptions
from quickturn.text.languages import is_right_to_left

_MAIN = r"wordprocessingml\.document\.main"
# Word calls each flow of text a story.
_STORIES = (_MAIN, "footnotes|endnotes", "header|footer", r"wordprocessingml\.comments")
_TITLE_STYLE = re.compile(r"(?i)title|heading ?1")
_MAX_TITLE_CHARACTERS = 150
# Word rejects properties out of the schema's order. These are the ones that come after each.
_LATER_PROPERTIES = {
    "bidi": "adjustRightInd snapToGrid spacing ind contextualSpacing mirrorIndents suppressOverlap "
    "jc textDirection textAlignment textboxTightWrap outlineLvl divId cnfStyle rPr sectPr "
    "pPrChange",
    "rtl": "cs em lang eastAsianLayout specVanish oMath rPrChange",
}

_LEVEL_NUMBER = re.compile(r"%([1-9])")
# 11 stands for %1 in translation, because a model would spell a small number out.
_LEVEL_PLACEHOLDER = re.compile(r"(?<!\d)1([1-9])(?!\d)")
# Two letters, an ideograph or a Korean syllable. One letter, one kana or 〇 is only a bullet.
_LABEL_WORD = re.compile(r"[^\W\d_]{2}|[\u4e00-\ud7a3]")
_EAST_ASIAN_NUMERALS = ("chinese", "taiwanese", "ideograph", "japanese", "korean")


def open_document(file: InputFile) -> "WordDocument":
    """Open a .docx file."""
    return WordDocument(file.data)


class WordDocument(OfficeDocument):
    """A Word file with a segment for each paragraph, except those in a style for code."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data, ".docx", _MAIN, (*_STORIES, "styles", "numbering"))
        self._stories = self.package.edit(*_STORIES)
        self._styles = self.package.edit("styles")
        self._title_styles = self._style_ids(_TITLE_STYLE)
        self._code_styles = self._style_ids(CODE_STYLE)
        for story in self._stories:
            # Deleted words are no part of their sentence, but a reviewer still reads them.
            for paragraph in list(story.iter("{*}p", "{*}del", "{*}moveFrom")):
                self._add_if_prose(paragraph)
            self.add_picture_descriptions(story)
        self.add_drawings_and_properties()
        self._numberings = self.package.edit("numbering")
        for numbering in self._numberings:
            self._add_numbering_labels(numbering)
        if self.title is None and self.passages and len(self.passages[0]) <= _MAX_TITLE_CHARACTERS:
            self.title = 0

    def _style_ids(self, names: re.Pattern[str]) -> re.Pattern[str]:
        """Extend a pattern of style names to those styles' ids, which a Chinese Word numbers."""
        patterns = [names.pattern]
        for root in self._styles:
            for style in root.iterchildren("{*}style"):
                for name in style.iterchildren("{*}name"):
                    if names.fullmatch(get_attribute(name, "val").replace(" ", "")):
                        patterns.append(re.escape(get_attribute(style, "styleId")))
        return re.compile("|".join(patterns))

    def _add_if_prose(self, paragraph: Element) -> None:
        if not len(paragraph):
            return
        is_deletion = local_name(paragraph) != "p"
        if is_deletion and next(paragraph.iterancestors("{*}oMath"), None) is not None:
            return
        if not _has_paragraph_style(paragraph, self._code_styles):
            is_title = _has_paragraph_style(paragraph, self._title_styles)
            self.add_paragraph(paragraph, is_title=is_title)

    def _add_numbering_labels(self, numbering: Element) -> None:
        """Add the words of automatic numbering, such as "Article %1" or "第%1条"."""
        for label in numbering.iter("{*}lvlText"):
            text = get_attribute(label, "val")
            if _LABEL_WORD.search(text):
                self.add_text(_LEVEL_NUMBER.sub(r"1\1", text), partial(_replace_label, label, text))

    def serialise(self, output: OutputOptions) -> bytes:
        for root in (*self._stories, *self._styles):
            set_language(root, output.language)
        for story in self._stories:
            set_direction(story, is_right_to_left(output.language))
            # Word would fill a bound control with the old words again.
            etree.strip_elements(story, "{*}dataBinding", with_tail=False)
        if output.language not in EAST_ASIAN_LOCALES:
            for numbering in self._numberings:
                _number_with_digits(numbering)
        for trees in (self._stories, self._styles, self._numberings):
            trees.clear()  # so that each tree is freed once it is written
        return super().serialise(output)


def set_language(root: Element, language: str) -> None:
    """Set the proofing language throughout a part, or Word would underline every word."""
    if language in EAST_ASIAN_LOCALES:
        attribute = "eastAsia"
    elif is_right_to_left(language):
        attribute = "bidi"
    else:
        attribute = "val"
    for element in root.iter(qualify(root, "lang")):
        element.set(qualify(root, attribute), locale_of(language))


def set_direction(story: Element, right_to_left: bool) -> None:
    """Set the writing direction of every paragraph and run in a story."""
    for owner, flag in (("p", "bidi"), ("r", "rtl")):
        flag_tag = qualify(story, flag)
        etree.strip_elements(story, flag_tag, with_tail=False)
        if not right_to_left:
            continue
        properties_tag = qualify(story, f"{owner}Pr")
        later = _LATER_PROPERTIES[flag].split()
        for element in story.iter(qualify(story, owner)):
            properties = element.find(properties_tag)
            if properties is None:
                properties = element.makeelement(properties_tag)
                element.insert(0, properties)
            places = (index for index, child in enumerate(properties) if local_name(child) in later)
            properties.insert(next(places, len(properties)), element.makeelement(flag_tag))


def _has_paragraph_style(paragraph: Element, ids: re.Pattern[str]) -> bool:
    return local_name(paragraph[0]) == "pPr" and has_style(paragraph[0], "pStyle", ids)


def _replace_label(label: Element, original: str, translation: str) -> None:
    """Replace a numbering label, unless its translation has lost or gained a number."""
    text = _LEVEL_PLACEHOLDER.sub(r"%\1", translation)
    if sorted(_LEVEL_NUMBER.findall(text)) == sorted(_LEVEL_NUMBER.findall(original)):
        label.set(qualify(label, "val"), text)


def _number_with_digits(numbering: Element) -> None:
    """Make lists count 1, 2, 3 where they counted 一, 二, 三."""
    for element in numbering.iter("{*}numFmt", "{*}lvlText"):
        value = get_attribute(element, "val")
        if value.startswith(_EAST_ASIAN_NUMERALS):
            element.set(qualify(element, "val"), "decimal")
        elif "、" in value:
            element.set(qualify(element, "val"), value.replace("、", "."))
