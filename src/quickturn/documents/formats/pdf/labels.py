"""The text of a PDF that is on no page: bookmarks, comments, and the hints of form fields."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pikepdf import Dictionary, Pdf, String

from quickturn.documents.formats.pdf.objects import entry, items_of, name_of
from quickturn.documents.formats.segments import SegmentedDocument
from quickturn.text.sentences import has_letters


def add_labels(document: SegmentedDocument, pdf: Pdf, pages: list[Any]) -> None:
    """Add a segment for each label, and list what forms and annotations show that must stay."""
    document.place = "bookmarks"
    for item in _walk([entry(pdf.Root, "/Outlines", "/First")], ("/First", "/Next")):
        _add(document, item, "/Title")
    for number, page in enumerate(pages, 1):
        document.place = f"page {number}"
        for annotation in items_of(entry(page, "/Annots")):
            kind = name_of(entry(annotation, "/Subtype"))
            if kind == "/FreeText":
                reason = "It is a note that was added over the page."
                _report(document, entry(annotation, "/Contents"), reason)
            elif kind == "/Widget" and name_of(_inherited(annotation, "/FT")) == "/Btn":
                caption = entry(annotation, "/MK", "/CA")
                if len(str(caption)) > 1:  # one letter is a tick, in a font of signs
                    _report(document, caption, "It is the caption of a form's button.")
            elif kind not in ("/Widget", "/Link"):
                _add(document, annotation, "/Contents")
    document.place = "form"
    for field in _walk(items_of(entry(pdf.Root, "/AcroForm", "/Fields")), ("/Kids",)):
        _add(document, field, "/TU")
        _report(document, field.get("/V"), "It is the value of a form's field.")
        for option in items_of(field.get("/Opt")) if field.get("/FT") != "/Btn" else ():
            shown = items_of(option)[-1:] or [option]
            _report(document, shown[0], "It is a choice of a form's field.")
        if field.get("/FT") == "/Sig" and "/V" in field:
            reason = "The file was signed, and the signature does not hold for its translation."
            document.report("in_doubt", reason, str(field.get("/T", "Signature")), place="form")


def finish_catalog(pdf: Pdf, language: str) -> None:
    """Say which language a file is now in, and drop what would bring the old words back."""
    pdf.Root.Lang = String(language)
    form = entry(pdf.Root, "/AcroForm")
    if isinstance(form, Dictionary) and "/XFA" in form:  # Acrobat would show it, not the pages
        del form["/XFA"]
    if "/Perms" in pdf.Root:  # they were signed for the original, and readers would lock the form
        del pdf.Root["/Perms"]


def _inherited(field: Any, key: str) -> Any:
    own = entry(field, key)
    return entry(field, "/Parent", key) if own is None else own


def _walk(roots: list[Any], keys: tuple[str, ...]) -> Iterator[Dictionary]:
    """Yield the nodes of a tree in order, once each even where it has a loop."""
    seen = set()
    waiting = roots[::-1]
    while waiting:
        node = waiting.pop()
        if not isinstance(node, Dictionary) or (node.is_indirect and node.objgen in seen):
            continue
        seen.add(node.objgen)
        yield node
        for key in reversed(keys):
            waiting += reversed(items_of(node.get(key)) or [node.get(key)])


def _add(document: SegmentedDocument, holder: Any, key: str) -> None:
    text = entry(holder, key)
    if isinstance(text, String):
        document.add_text(str(text).replace("\0", ""), partial(_replace, holder, key))


def _replace(holder: Dictionary, key: str, text: str) -> None:
    holder[key] = String(text)
    if "/RC" in holder:  # the same comment as rich text, which readers prefer
        del holder["/RC"]


def _report(document: SegmentedDocument, text: Any, reason: str) -> None:
    if isinstance(text, String) and has_letters(str(text)):
        document.report("untranslated", reason, str(text), place=document.place)
