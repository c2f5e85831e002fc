"""EPUB 2 and 3: chapters, the table of contents, the title and the description."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from quickturn.documents.formats import limits
from quickturn.documents.formats.archive import Archive, Element, local_name
from quickturn.documents.formats.html import EmbeddedTexts, XhtmlDocument, decode_page
from quickturn.documents.formats.segments import InputFile, OutputOptions, SegmentedDocument
from quickturn.runtime.errors import InputError
from quickturn.text.languages import is_right_to_left, is_spaced

_CONTAINER = "META-INF/container.xml"
_ENCRYPTION = "META-INF/encryption.xml"
_FONT_OBFUSCATIONS = ("http://www.idpf.org/2008/embedding", "http://ns.adobe.com/pdf/enc#RC")
_CHAPTER_TYPES = ("application/xhtml+xml", "text/html", "image/svg+xml")
_CONTENTS_TYPE = "application/x-dtbncx+xml"
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def open_document(file: InputFile) -> "EpubDocument":
    """Open an .epub file."""
    return EpubDocument(file)


class EpubDocument(SegmentedDocument):
    """A book with a segment for each paragraph, in the order of its spine.

    Its identifier stays, because embedded fonts are scrambled with it.
    """

    format = "html"

    def __init__(self, file: InputFile) -> None:
        super().__init__(".epub")
        self._file = file
        self._archive = Archive(file.data)
        self._texts = EmbeddedTexts(self)
        self._chapters: dict[str, XhtmlDocument] = {}  # by part
        self._roots: list[Element] = []  # of the packages and the tables of contents
        self._marks = 0
        if _CONTAINER not in self._archive.members:
            raise limits.unsupported("it is an archive, but not an e-book")
        self._check_not_locked()
        for rendition in self._archive.parse(_CONTAINER).iter("{*}rootfile"):
            if rendition.get("full-path", "").lower().endswith(".opf") or not self._roots:
                self._add_package(unquote(rendition.get("full-path", "")))
        if not self._roots:
            raise limits.corrupt("it names no package of chapters")

    def _check_not_locked(self) -> None:
        if _ENCRYPTION not in self._archive.members:
            return
        for method in self._archive.parse(_ENCRYPTION).iter("{*}EncryptionMethod"):
            if method.get("Algorithm") not in _FONT_OBFUSCATIONS:
                message = "It is encrypted with DRM. Ask its publisher for a copy without."
                raise InputError(message, code="encrypted_file")

    def _add_package(self, name: str) -> None:
        package = self._archive.edit_part(name)
        self._roots.append(package)
        parts = dict(_text_parts(package, posixpath.dirname(name)))
        self._archive.verify(parts)
        self.place = "metadata"
        for title in package.iterfind("{*}metadata//{*}title"):
            self.add_text(title.text or "", partial(setattr, title, "text"), is_title=True)
        for description in package.iterfind("{*}metadata//{*}description"):
            self._texts.add(description.text or "", partial(setattr, description, "text"))
        for reference in package.iterfind("{*}guide/{*}reference[@title]"):
            self.add_text(reference.get("title", ""), partial(reference.set, "title"))
        for part, media_type in parts.items():
            self.place = posixpath.basename(part)
            if media_type == _CONTENTS_TYPE:
                self._add_contents(part)
            elif part not in self._chapters:
                self._add_chapter(part)

    def _add_contents(self, name: str) -> None:
        """Add the table of contents of EPUB 2. That of EPUB 3 is a chapter."""
        contents = self._archive.edit_part(name)
        self._roots.append(contents)
        for label in contents.iter("{*}docTitle", "{*}navLabel"):
            for text in label.iterchildren("{*}text"):
                words = " ".join((text.text or "").split())
                self.add_text(words, partial(setattr, text, "text"))

    def _add_chapter(self, name: str) -> None:
        text = decode_page(replace(self._file, data=self._archive.read(name)))
        self._marks += text.count("<")
        limits.check_count(self._marks, limits.MAX_MARKS, "tags and marks")
        chapter = XhtmlDocument(text, ".xhtml", with_bom=False)
        self.include(chapter)
        if not name.lower().endswith(".svg"):  # whose labels are only reported
            self._chapters[name] = chapter

    def serialise(self, output: OutputOptions) -> bytes:
        self._texts.finish(output.language)
        for name, chapter in self._chapters.items():
            self._archive.replace(name, chapter.serialise(output))
        for root in self._roots:
            _set_language(root, output.language)
        return self._archive.save()


def _text_parts(package: Element, folder: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the media type of each part that has text, the spine's first."""
    items = {item.get("id"): item for item in package.iterfind("{*}manifest/{*}item")}
    spine = [reference.get("idref") for reference in package.iterfind("{*}spine/{*}itemref")]
    for id in dict.fromkeys([*spine, *items]):
        item = items.get(id)
        if item is None or "://" in item.get("href", ""):
            continue
        media_type = item.get("media-type", "")
        is_picture = media_type.startswith("image/") and id not in spine
        if media_type in (*_CHAPTER_TYPES, _CONTENTS_TYPE) and not is_picture:
            path = posixpath.join(folder, unquote(item.get("href", "")))
            yield posixpath.normpath(path), media_type


def _set_language(root: Element, language: str) -> None:
    """Declare the new language in a package or a table of contents, and which way pages turn."""
    for element in (root, *root.iterfind("{*}metadata//{*}title")):
        if element.get(_XML_LANG):
            element.set(_XML_LANG, language)
    declared = root.find("{*}metadata//{*}language")
    if declared is not None:
        declared.text = language
    if local_name(root) != "package" or not root.get("version", "").startswith("3"):
        return
    for spine in root.iterchildren("{*}spine"):
        if is_right_to_left(language):
            spine.set("page-progression-direction", "rtl")
        elif is_spaced(language):  # Chinese and Japanese may be set in columns, from the right
            spine.attrib.pop("page-progression-direction", "")
