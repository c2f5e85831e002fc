"""DeepL's API: text, documents, languages and glossaries.

Older clients use GET and POST interchangeably, so several routes take both.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, NotRequired, Self

from fastapi import APIRouter, Response
from pydantic import BeforeValidator, Field
from starlette.responses import FileResponse
from typing_extensions import TypedDict

from quickturn.documents.messages import Job
from quickturn.documents.review import Review
from quickturn.runtime.context import is_private
from quickturn.runtime.errors import InputError
from quickturn.runtime.record import Api
from quickturn.runtime.store import in_store_thread
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import DEEPL, FieldError
from quickturn.server.jobs import FormatFields, download, job_queue, submit_upload
from quickturn.server.policy import policy
from quickturn.server.requests import (
    JSON,
    MULTIPART,
    ContextText,
    Name,
    Schema,
    Texts,
    TranslationRoute,
    any_fields,
    as_list,
    blocking,
    sent_fields,
)
from quickturn.server.responses import sends
from quickturn.server.verdicts import VerdictFields, verdict_fields
from quickturn.text.languages import base_code, canonical, language_name, regional
from quickturn.translation.memory import Memory
from quickturn.translation.memory.entries import Entry, Glossary, Pair, distance, is_wanted
from quickturn.translation.memory.files import format_terms, parse_terms
from quickturn.translation.messages import Options

router = APIRouter(route_class=TranslationRoute)

# The official client sleeps 5 s after any status but the last, so a short file is waited for.
STATUS_WAIT_S = 2.0

_NO_LIMIT = 10**12  # what DeepL reports for an account that has none
_UNSUPPORTED_FIELDS = ("style_id", "custom_instructions", "translation_memory_id")
_DOCUMENT_STATUSES = {"queued": "queued", "running": "translating", "done": "done"}
_TSV = "text/tab-separated-values"
# The official clients refuse a bare EN or PT as a target, so these name what the models write.
_TARGET_SPELLINGS = {
    "en": {"EN-US": "English (American)"},
    "pt": {"PT-BR": "Portuguese (Brazilian)"},
    "zh-Hans": {"ZH": "Chinese (simplified)", "ZH-HANS": "Chinese (simplified)"},
    "zh-Hant": {"ZH-HANT": "Chinese (traditional)"},
}
# Only a chat model can be asked to write these.
_CHAT_SPELLINGS = {"en": {"EN-GB": "English (British)"}, "pt": {"PT-PT": "Portuguese (European)"}}
_FORMALITIES: dict[str, Literal["more", "less"]] = {
    "more": "more",
    "less": "less",
    "prefer_more": "more",
    "prefer_less": "less",
}

_Names = Annotated[
    tuple[Name, ...], Field(max_length=100, fail_fast=True), BeforeValidator(as_list)
]


# Text


class DeeplFields(Schema):
    """How to translate a text or a document."""

    target_lang: Name
    source_lang: Name | None = None
    context: ContextText = ""
    glossary_id: Name | None = None
    glossary_ids: _Names = ()
    tag_handling: Literal["html", "xml"] | None = None
    ignore_tags: _Names = ()
    split_sentences: Literal["0", "1", "nonewlines", 0, 1] = "1"
    formality: Literal["default", "more", "less", "prefer_more", "prefer_less"] = "default"

    def options(self, owner: str) -> Options:
        """Return the service's options, or refuse what a plain translation would get wrong."""
        for field in _UNSUPPORTED_FIELDS:
            if sent_fields().get(field):
                raise FieldError(field, f"'{field}' is not supported.")
        if self.formality in ("more", "less") and not _follows_instructions():
            message = (
                "'formality' is not supported without a chat model. "
                f"Send prefer_{self.formality}, or none."
            )
            raise FieldError("formality", message)
        glossaries = _split_at_commas([self.glossary_id or "", *self.glossary_ids])
        if len(glossaries) > 1:
            raise FieldError("glossary_ids", "A request can name only one glossary.")
        return Options(
            target=self.target_lang,
            source=self.source_lang,
            format="html" if self.tag_handling else "text",
            ignore_tags=_split_at_commas(self.ignore_tags),
            split_sentences=self.split_sentences not in ("0", 0),
            glossary=glossaries[0] if glossaries else None,
            context=self.context,
            owner=owner,
            formality=_FORMALITIES.get(self.formality, "default"),
        )


def _follows_instructions() -> bool:
    return current_client().engine.translation.follows_instructions(private=is_private())


def _split_at_commas(values: Iterable[str]) -> tuple[str, ...]:
    """Flatten a list, which a form holds as one value with commas."""
    return tuple(part.strip() for part in ",".join(values).split(",") if part.strip())


class DeeplTextRequest(DeeplFields):
    """The texts to translate, and how."""

    text: Texts


class DeeplTranslation(VerdictFields):
    """One translated text, billed by the length of its source. The verdicts are quickturn's."""

    detected_source_language: str
    text: str
    billed_characters: int


class DeeplTextResponse(TypedDict):
    """The translations, in the order of the texts."""

    translations: list[DeeplTranslation]


class DeeplUsage(TypedDict):
    """The characters that a key has used. There is no real limit."""

    character_count: int
    character_limit: int


class _CharactersByOwner(Counter[str]):
    """The characters that each key has had translated since the server started."""


@router.get("/v2/translate")
@router.post("/v2/translate")
@policy(api=DEEPL, admission="work", trace=Api.TRANSLATION)
async def translate_text(
    asked: Annotated[DeeplTextRequest, any_fields(DeeplTextRequest)],
) -> DeeplTextResponse:
    """Translate a list of texts."""
    client = current_client()
    options = asked.options(client.owner)
    translations = await client.engine.translation.translate(asked.text, options)
    client.server.shared(_CharactersByOwner)[client.owner] += sum(map(len, asked.text))
    replies = [
        DeeplTranslation(
            detected_source_language=base_code(translation.source).upper(),
            text=translation.text,
            billed_characters=len(text),
            **verdict_fields(translation.verdicts),
        )
        for text, translation in zip(asked.text, translations, strict=True)
    ]
    return {"translations": replies}


@router.get("/v2/usage")
@router.post("/v2/usage")
@policy(api=DEEPL)
async def usage() -> DeeplUsage:
    """Count the characters that this key has had translated."""
    client = current_client()
    count = client.server.shared(_CharactersByOwner)[client.owner]
    return {"character_count": count, "character_limit": _NO_LIMIT}


# Documents


class DocumentUpload(FormatFields, DeeplFields):
    """How to translate a document. `filename` replaces the name of the uploaded file."""

    filename: Name | None = None


class DocumentKey(Schema):
    """The secret that the upload's reply gave for a document."""

    document_key: Name


class DocumentHandle(TypedDict):
    """What a client needs to ask for its document later."""

    document_id: str
    document_key: str


class DocumentStatus(TypedDict):
    """How far a document has come: queued, translating, done or error."""

    document_id: str
    status: str
    billed_characters: NotRequired[int]
    error_message: NotRequired[str]
    seconds_remaining: NotRequired[int]
    review: NotRequired[Review | None]  # not DeepL's


_DocumentKey = Annotated[DocumentKey, any_fields(DocumentKey)]


@router.post("/v2/document")
@policy(
    api=DEEPL, body_limit=limits.FILE_BYTES, upload="memory", admission="work", trace=Api.DOCUMENT
)
async def upload_document(
    asked: Annotated[DocumentUpload, any_fields(DocumentUpload, MULTIPART)],
) -> DocumentHandle:
    """Start a document's translation."""
    options = asked.options(current_client().owner)
    job = await submit_upload(options, asked, name=asked.filename)
    return {"document_id": job.id, "document_key": job.key}


@router.get("/v2/document/{id}")
@router.post("/v2/document/{id}")
@policy(api=DEEPL, idempotency=False)
async def document_status(id: str, asked: _DocumentKey) -> DocumentStatus:
    """Say how far a document has come."""
    jobs = await job_queue()
    job = await _find_document(id, asked.document_key)
    job = await jobs.ended(job.id, current_client().owner, STATUS_WAIT_S)
    reply = DocumentStatus(document_id=job.id, status=_DOCUMENT_STATUSES.get(job.status, "error"))
    if job.status == "done":
        reply["billed_characters"] = job.progress.characters
        reply["review"] = job.review
    elif not job.is_active:
        reply["error_message"] = job.error.message if job.error else "The job was cancelled."
    elif job.waiting:
        reply["error_message"] = job.waiting.message
    elif job.progress.seconds_remaining is not None:
        reply["seconds_remaining"] = job.progress.seconds_remaining
    return reply


@router.get("/v2/document/{id}/result", response_class=Response, responses=sends("*/*"))
@router.post("/v2/document/{id}/result", response_class=Response, responses=sends("*/*"))
@policy(api=DEEPL, idempotency=False)
async def document_result(id: str, asked: _DocumentKey) -> FileResponse:
    """Download a translated document."""
    return await download(await job_queue(), await _find_document(id, asked.document_key))


async def _find_document(job_id: str, document_key: str) -> Job:
    """Return a document's job. It takes both the API key that sent it and its own key."""
    jobs = await job_queue()
    await in_store_thread(jobs.unlocked, job_id, document_key)
    return await in_store_thread(jobs.get, job_id, current_client().owner)


# Languages


class LanguagesRequest(Schema):
    """Which side's languages to list."""

    type: Literal["source", "target"] = "source"


class DeeplLanguage(TypedDict):
    """A language's code and name. Only targets have `supports_formality`."""

    language: str
    name: str
    supports_formality: NotRequired[bool]


class DeeplPair(TypedDict):
    """Two languages, without region or script."""

    source_lang: str
    target_lang: str


class GlossaryLanguagePairs(TypedDict):
    """The pairs for which a glossary can hold terms."""

    supported_languages: list[DeeplPair]


@router.get("/v2/languages")
@router.post("/v2/languages")
@policy(api=DEEPL)
async def list_languages(
    asked: Annotated[LanguagesRequest, any_fields(LanguagesRequest)],
) -> list[DeeplLanguage]:
    """List the source or the target languages, in DeepL's spelling."""
    pairs = current_client().engine.translation.pairs()
    listed: list[DeeplLanguage] = []
    if asked.type == "source":
        for code in sorted({base_code(source) for source, _ in pairs}):
            label = "Chinese" if code == "zh" else language_name(code)
            listed.append({"language": code.upper(), "name": label})
        return listed
    has_chat_model = _follows_instructions()
    for code in sorted({target for _, target in pairs}):
        spellings = _TARGET_SPELLINGS.get(code, {code.upper(): language_name(code)})
        if has_chat_model:
            spellings = spellings | _CHAT_SPELLINGS.get(code, {})
        for spelling, label in sorted(spellings.items()):
            listed.append(
                {"language": spelling, "name": label, "supports_formality": has_chat_model}
            )
    return listed


@router.get("/v2/glossary-language-pairs")
@policy(api=DEEPL)
async def list_glossary_pairs() -> GlossaryLanguagePairs:
    """List the pairs of languages that a glossary may have."""
    served = current_client().engine.translation.pairs()
    pairs = sorted({(base_code(source), base_code(target)) for source, target in served})
    return {"supported_languages": [_deepl_pair(pair) for pair in pairs if pair[0] != pair[1]]}


def _deepl_pair(pair: Pair) -> DeeplPair:
    source, target = pair
    return {"source_lang": base_code(source), "target_lang": base_code(target)}


# Glossaries. In version 2 each has one pair of languages, and in version 3 several "dictionaries".


class PairFields(Schema):
    """Two languages, in any spelling."""

    source_lang: Name
    target_lang: Name

    @property
    def pair(self) -> Pair:
        return self.source_lang, self.target_lang


class DictionaryFields(PairFields):
    """The terms of one pair of languages."""

    entries: str
    entries_format: Literal["tsv", "csv"]

    def terms(self) -> list[Entry]:
        return parse_terms(self.entries, self.entries_format, self.pair)

    def within(self, glossary: Glossary) -> Self:
        """Name the region that the glossary has for this pair, as replies show no region."""
        source = canonical(self.source_lang)
        target = regional(self.target_lang)
        held = [
            pair[1] for pair in glossary.pairs if (pair[0], canonical(pair[1])) == (source, target)
        ]
        return self.model_copy(update={"target_lang": min(held, default=target)})


class NewGlossaryV2(DictionaryFields):
    """A name, and the terms of one pair of languages. `case_sensitive` is quickturn's."""

    name: str
    case_sensitive: bool = False


class NewGlossaryV3(Schema):
    """A name, and the terms of any number of pairs. `case_sensitive` is quickturn's."""

    name: str
    case_sensitive: bool = False
    dictionaries: list[DictionaryFields] = Field(fail_fast=True)


class GlossaryPatch(Schema):
    """A new name, or terms to add."""

    name: str | None = None
    dictionaries: tuple[DictionaryFields, ...] = Field(default=(), fail_fast=True)


class DictionaryInfo(DeeplPair):
    """How many terms a glossary has for one pair of languages."""

    entry_count: int


class DictionaryEntries(DeeplPair):
    """The terms of one pair of languages, as tab-separated lines."""

    entries: str
    entries_format: str


class GlossaryIdentity(TypedDict):
    """The fields that both versions give for a glossary."""

    glossary_id: str
    name: str
    creation_time: str
    case_sensitive: bool


class GlossaryV2(GlossaryIdentity, DictionaryInfo):
    """A glossary, with only its first pair of languages."""

    ready: bool


class GlossaryV3(GlossaryIdentity):
    """A glossary, with each of its pairs of languages."""

    dictionaries: list[DictionaryInfo]


class GlossariesV2(TypedDict):
    """The glossaries that a key can use, without the empty ones."""

    glossaries: list[GlossaryV2]


class GlossariesV3(TypedDict):
    """The glossaries that a key can use."""

    glossaries: list[GlossaryV3]


class GlossaryEntriesV3(TypedDict):
    """A list that holds the one dictionary that was asked for."""

    dictionaries: list[DictionaryEntries]


_PairFields = Annotated[PairFields, any_fields(PairFields)]


@router.post("/v2/glossaries", status_code=201)
@policy(api=DEEPL)
@blocking
def create_glossary_v2(new: Annotated[NewGlossaryV2, any_fields(NewGlossaryV2)]) -> GlossaryV2:
    """Create a glossary for one pair of languages."""
    memory, owner = _memory_and_owner()
    made = memory.create_glossary(
        new.name, new.terms(), owner, case_sensitive=new.case_sensitive, share=False
    )
    return _as_v2(made)


@router.get("/v2/glossaries")
@policy(api=DEEPL)
@blocking
def list_glossaries_v2() -> GlossariesV2:
    """List the glossaries that have terms."""
    memory, owner = _memory_and_owner()
    return {"glossaries": [_as_v2(each) for each in memory.glossaries(owner) if each.pairs]}


@router.get("/v2/glossaries/{id}")
@policy(api=DEEPL)
@blocking
def get_glossary_v2(id: str) -> GlossaryV2:
    """Describe a glossary by its first pair of languages."""
    memory, owner = _memory_and_owner()
    return _as_v2(memory.glossary(id, owner))


@router.get("/v2/glossaries/{id}/entries", response_class=Response, responses=sends(_TSV))
@policy(api=DEEPL)
@blocking
def get_entries_v2(id: str) -> Response:
    """Return the terms of a glossary's first pair of languages."""
    memory, owner = _memory_and_owner()
    glossary = memory.glossary(id, owner)
    entries = memory.glossary_entries(glossary.id, owner, _first_pair(glossary))
    return Response(format_terms(entries), media_type=_TSV)


@router.post("/v3/glossaries", status_code=201)
@policy(api=DEEPL)
@blocking
def create_glossary_v3(
    new: Annotated[NewGlossaryV3, any_fields(NewGlossaryV3, JSON)],
) -> GlossaryV3:
    """Create a glossary for several pairs of languages."""
    memory, owner = _memory_and_owner()
    terms = _all_terms(new.dictionaries)
    return _as_v3(
        memory.create_glossary(
            new.name, terms, owner, case_sensitive=new.case_sensitive, share=False
        )
    )


@router.get("/v3/glossaries")
@policy(api=DEEPL)
@blocking
def list_glossaries_v3() -> GlossariesV3:
    """List the glossaries."""
    memory, owner = _memory_and_owner()
    return {"glossaries": [_as_v3(glossary) for glossary in memory.glossaries(owner)]}


@router.get("/v3/glossaries/{id}")
@policy(api=DEEPL)
@blocking
def get_glossary_v3(id: str) -> GlossaryV3:
    """Describe a glossary and its dictionaries."""
    memory, owner = _memory_and_owner()
    return _as_v3(memory.glossary(id, owner))


@router.patch("/v3/glossaries/{id}")
@policy(api=DEEPL)
@blocking
def patch_glossary(
    id: str, patch: Annotated[GlossaryPatch, any_fields(GlossaryPatch, JSON)]
) -> GlossaryV3:
    """Rename a glossary, or add terms to it."""
    memory, owner = _memory_and_owner()
    glossary = memory.glossary(id, owner)
    terms = _all_terms(each.within(glossary) for each in patch.dictionaries)
    return _as_v3(memory.edit_glossary(glossary.id, owner, name=patch.name, add=terms))


@router.delete("/v2/glossaries/{id}", status_code=204, response_class=Response)
@router.delete("/v3/glossaries/{id}", status_code=204, response_class=Response)
@policy(api=DEEPL)
@blocking
def delete_glossary(id: str) -> None:
    """Delete a glossary with all of its terms."""
    memory, owner = _memory_and_owner()
    memory.delete_glossary(memory.glossary(id, owner).id, owner)


@router.get("/v3/glossaries/{id}/entries")
@policy(api=DEEPL)
@blocking
def get_entries_v3(id: str, asked: _PairFields) -> GlossaryEntriesV3:
    """Return the terms of one pair of languages."""
    memory, owner = _memory_and_owner()
    glossary = memory.glossary(id, owner)
    pair = _stored_pair(glossary, asked)
    terms = format_terms(memory.glossary_entries(glossary.id, owner, pair))
    return {"dictionaries": [{**_deepl_pair(pair), "entries": terms, "entries_format": "tsv"}]}


@router.put("/v3/glossaries/{id}/dictionaries")
@policy(api=DEEPL)
@blocking
def replace_dictionary(
    id: str, new: Annotated[DictionaryFields, any_fields(DictionaryFields)]
) -> DictionaryInfo:
    """Replace the terms of one pair of languages."""
    memory, owner = _memory_and_owner()
    glossary = memory.glossary(id, owner)
    new = new.within(glossary)
    glossary = memory.edit_glossary(glossary.id, owner, add=new.terms(), drop=[new.pair])
    return _dictionary_info(glossary, _stored_pair(glossary, new))


@router.delete("/v3/glossaries/{id}/dictionaries", status_code=204, response_class=Response)
@policy(api=DEEPL)
@blocking
def delete_dictionary(id: str, asked: _PairFields) -> None:
    """Delete the terms of one pair of languages."""
    memory, owner = _memory_and_owner()
    glossary = memory.glossary(id, owner)
    memory.edit_glossary(glossary.id, owner, drop=[_stored_pair(glossary, asked)])


def _memory_and_owner() -> tuple[Memory, str]:
    client = current_client()
    return client.engine.translation.memory, client.owner


def _all_terms(dictionaries: Iterable[DictionaryFields]) -> list[Entry]:
    return [term for dictionary in dictionaries for term in dictionary.terms()]


def _first_pair(glossary: Glossary) -> Pair:
    if not glossary.pairs:
        raise InputError(f"The glossary '{glossary.name}' is empty.", code="glossary_not_found")
    return min(glossary.pairs)


def _stored_pair(glossary: Glossary, asked: PairFields) -> Pair:
    """Return the glossary's pair that a client means. Clients say ZH for either script."""
    exact = canonical(asked.source_lang), regional(asked.target_lang)
    held = [pair for pair in glossary.pairs if _deepl_pair(pair) == _deepl_pair(exact)]
    if usable := [pair for pair in held if is_wanted(pair[1], exact[1])]:
        return min(usable, key=lambda pair: (distance(pair[1], exact[1]), pair[0] != exact[0]))
    message = f"The glossary '{glossary.name}' has no terms from {' to '.join(exact)}."
    raise InputError(message, code="glossary_not_found")


def _dictionary_info(glossary: Glossary, pair: Pair) -> DictionaryInfo:
    return {**_deepl_pair(pair), "entry_count": glossary.pairs[pair]}


def _identity(glossary: Glossary) -> GlossaryIdentity:
    # The official client fails on a time with no fraction of a second.
    created = glossary.created.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {
        "glossary_id": glossary.id,
        "name": glossary.name,
        "creation_time": created,
        "case_sensitive": glossary.case_sensitive,
    }


def _as_v2(glossary: Glossary) -> GlossaryV2:
    dictionary = _dictionary_info(glossary, _first_pair(glossary))
    return {**_identity(glossary), **dictionary, "ready": True}


def _as_v3(glossary: Glossary) -> GlossaryV3:
    dictionaries = [_dictionary_info(glossary, pair) for pair in sorted(glossary.pairs)]
    return {**_identity(glossary), "dictionaries": dictionaries}
