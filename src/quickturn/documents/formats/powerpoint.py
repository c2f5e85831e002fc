"""PowerPoint presentations: slides, tables, notes, comments, charts and what masters show."""

import re
from collections.abc import Sequence

from quickturn.documents.formats.archive import Element, local_name, qualify
from quickturn.documents.formats.ooxml import OfficeDocument, locale_of
from quickturn.documents.formats.segments import InputFile, OutputOptions
from quickturn.documents.formats.slide_boxes import SlideBox
from quickturn.text.languages import is_right_to_left

_MAIN = r"presentationml\.presentation\.main"
_SLIDE = r"presentationml\.slide"
_NOTES_AND_COMMENTS = ("notesSlide", r"presentationml\.comments", r"ms-powerpoint\.comments")
_TEMPLATES = "slideLayout|slideMaster|notesMaster|handoutMaster"
_TITLES = ("title", "ctrTitle")
_RUNNING_TEXTS = ("hdr", "ftr")  # a template's other placeholders hold only prompts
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
        self._boxes: list[tuple[SlideBox, Element, str, str]] = []  # with its body, text and place
        self._layouts = self.package.part_names("slideLayout")
        self._masters = self.package.part_names("slideMaster")
        attached = self.package.part_names(*_NOTES_AND_COMMENTS)
        main = self.package.part_names(_MAIN)[0]
        for number, slide in enumerate(self._slides_in_order(main), 1):
            self.place = f"slide {number}"
            self._add_part(slide, self._templates_of(slide))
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

    def _templates_of(self, slide: str) -> list[Element]:
        """Return a slide's layout, and the master of that."""
        names = [slide]
        for kind in (self._layouts, self._masters):
            names += [n for n in self.package.relationships(names[-1]).values() if n in kind][:1]
        return [self.package.edit_part(name) for name in names[1:]]

    def _add_part(
        self, name: str, templates: Sequence[Element] = (), *, is_template: bool = False
    ) -> None:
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
            shape = body.getparent()  # or a cell, which grows
            if templates and shape is not None and body.find("{*}bodyPr") is not None:
                self._boxes.append((SlideBox(shape, templates), body, _text_of(body), self.place))
        for comment in root.iterfind("{*}cm/{*}text"):
            self.add_element_text(comment)
        self.add_picture_descriptions(root)

    def serialise(self, output: OutputOptions) -> bytes:
        for box, body, text, place in self._boxes:
            if not box.fit():
                reason = "It may not fit its box, even at half its size."
                self.report("in_doubt", reason, text, _text_of(body), place=place)
        self._boxes.clear()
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
