"""PowerPoint presentations: slides, tables, notes, comments, charts and what masters show."""

import math
import re

from lxml import etree

from quickturn.documents.formats.archive import Element, local_name, qualify
from quickturn.documents.formats.ooxml import OfficeDocument, locale_of
from quickturn.documents.formats.segments import InputFile, OutputOptions
from quickturn.text.languages import is_right_to_left
from quickturn.text.lines import display_width

_MAIN = r"presentationml\.presentation\.main"
_SLIDE = r"presentationml\.slide"
_NOTES_AND_COMMENTS = ("notesSlide", r"presentationml\.comments", r"ms-powerpoint\.comments")
_TEMPLATES = "slideLayout|slideMaster|notesMaster|handoutMaster"
_TITLES = ("title", "ctrTitle")
_RUNNING_TEXTS = ("hdr", "ftr")  # a template's other placeholders hold only prompts
_FULL_SCALE = 100_000
_SMALLEST_SCALE = 25_000  # PowerPoint's own
_LONG_TEXT = 200  # columns of a terminal; a box is seldom much larger than such a text
_MONOSPACE = re.compile(r"(?i)courier|consol|menlo|monaco|\bmono\b|\bcode\b")
_CODE_SIGN = re.compile(r"[{}]|\w\(|[;)]$| = ", re.MULTILINE)


def open_document(file: InputFile) -> "PowerPointDocument":
    """Open a .pptx file."""
    return PowerPointDocument(file.data)


class PowerPointDocument(OfficeDocument):
    """A presentation with a segment for each paragraph, slide by slide."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data, ".pptx", _MAIN, (_MAIN, _SLIDE, *_NOTES_AND_COMMENTS, _TEMPLATES))
        self._roots: dict[str, Element] = {}  # by part
        self._full_bodies: list[tuple[Element, int]] = []  # each with the width of its text
        attached = self.package.part_names(*_NOTES_AND_COMMENTS)
        main = self.package.part_names(_MAIN)[0]
        for number, slide in enumerate(self._slides_in_order(main), 1):
            self.place = f"slide {number}"
            self._add_part(slide)
            for name in self.package.relationships(slide).values():
                if name in attached:
                    self._add_part(name)
        self.place = ""
        for name in attached:
            self._add_part(name)
        for name in self.package.part_names(_TEMPLATES):
            self._add_part(name, is_template=True)
        for section in self.package.edit_part(main).iter("{*}section"):
            self.add_attributes(section, "name")
        self.add_drawings_and_properties()

    def _slides_in_order(self, main: str) -> list[str]:
        """List the slides' parts as they are shown. Their names say only when they were made."""
        parts = self.package.relationships(main)
        slides = dict.fromkeys(self.package.part_names(_SLIDE))
        shown = [
            parts.get(id, "")
            for slide in self.package.edit_part(main).iterfind("{*}sldIdLst/{*}sldId")
            for name, id in slide.items()
            if name.endswith("}id")
        ]
        return list({name: None for name in shown if name in slides} | slides)

    def _add_part(self, name: str, *, is_template: bool = False) -> None:
        if name in self._roots:
            return
        root = self.package.edit_part(name)
        self._roots[name] = root
        for body in root.iter("{*}txBody"):
            role = _placeholder_type(body)
            if is_template and role and role not in _RUNNING_TEXTS:
                continue
            if _is_code(body):
                self.report("untranslated", "It looks like code.", _text_of(body), place=self.place)
                continue
            for paragraph in body.findall("{*}p"):
                self.add_paragraph(paragraph, is_title=role in _TITLES)
            if _fills_its_box(body):
                self._full_bodies.append((body, display_width(_text_of(body))))
        for comment in root.iterfind("{*}cm/{*}text"):
            self.add_element_text(comment)
        self.add_picture_descriptions(root)

    def serialise(self, output: OutputOptions) -> bytes:
        for body, old_width in self._full_bodies:
            _shrink(body, old_width)
        for root in self._roots.values():
            _set_language(root, output.language)
        self._roots.clear()  # so that each tree is freed once it is written
        return super().serialise(output)


def _placeholder_type(body: Element) -> str:
    """Return the kind of placeholder whose text this is, or "" for any other shape or a cell."""
    placeholder = body.find("../{*}nvSpPr/{*}nvPr/{*}ph")
    return "" if placeholder is None else placeholder.get("type", "obj")


def _text_of(body: Element) -> str:
    paragraphs = body.iterchildren("{*}p")
    return "\n".join("".join(text.text or "" for text in p.iter("{*}t")) for p in paragraphs)


def _is_code(body: Element) -> bool:
    """Whether a text is all in a typewriter's font, and has a program's punctuation."""
    runs = (run for run in body.iter("{*}r") if run.findtext("{*}t", "").strip())
    fonts = (run.find("{*}rPr/{*}latin") for run in runs)
    if not all(font is not None and _MONOSPACE.search(font.get("typeface", "")) for font in fonts):
        return False
    return bool(_CODE_SIGN.search(_text_of(body)))


def _fills_its_box(body: Element) -> bool:
    """Whether a shape's text has been shrunk to fit, or is long. A cell grows, as some boxes do."""
    if body.find("{*}bodyPr/{*}normAutofit[@fontScale]") is not None:
        return True
    grows = body.find("../{*}spPr") is None or body.find("{*}bodyPr/{*}spAutoFit") is not None
    return not grows and display_width(_text_of(body)) >= _LONG_TEXT


def _shrink(body: Element, old_width: int) -> None:
    """Scale a text down by as much as it has grown. PowerPoint does so only when it is edited."""
    new_width = display_width(_text_of(body))
    properties = body.find("{*}bodyPr")
    if properties is None or new_width <= old_width:
        return
    fit = properties.find("{*}normAutofit")
    if fit is None:
        etree.strip_elements(properties, "{*}noAutofit")
        fit = properties.makeelement(qualify(properties, "normAutofit"))
        properties.insert(len(properties.findall("{*}prstTxWarp")), fit)  # in the schema's order
    scale = fit.get("fontScale", "")
    old_scale = int(scale[:6]) if scale.isdecimal() else _FULL_SCALE
    new_scale = round(old_scale * math.sqrt(old_width / new_width))
    fit.set("fontScale", str(max(new_scale, _SMALLEST_SCALE)))


def _set_language(root: Element, language: str) -> None:
    """Set the proofing language of every run, and the direction of every paragraph."""
    for properties in root.iter("{*}rPr", "{*}endParaRPr"):
        if properties.get("lang"):
            properties.set("lang", locale_of(language))
            properties.attrib.pop("err", "")  # the old words' spelling mistakes
    right_to_left = is_right_to_left(language)
    for paragraph in root.iterfind(".//{*}txBody/{*}p"):
        if right_to_left and not (len(paragraph) and local_name(paragraph[0]) == "pPr"):
            paragraph.insert(0, paragraph.makeelement(qualify(paragraph, "pPr")))
        for properties in paragraph.iterchildren("{*}pPr"):
            if right_to_left or properties.get("rtl"):
                properties.set("rtl", "1" if right_to_left else "0")
