"""LibreTranslate's API: text, files, language detection and suggestions."""

from collections import defaultdict
from contextlib import aclosing, suppress
from typing import Annotated, Any, Literal, NotRequired, cast
from urllib.parse import quote

from fastapi import APIRouter, Header, Request, Response
from pydantic import Field
from starlette.responses import FileResponse
from typing_extensions import TypedDict

from quickturn.documents.files import SUFFIXES
from quickturn.documents.review import Review
from quickturn.runtime.context import is_private, traced
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.record import Api
from quickturn.runtime.store import in_store_thread
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import LIBRETRANSLATE
from quickturn.server.jobs import FileFields, download, job_queue, note_served, submit_upload
from quickturn.server.policy import policy
from quickturn.server.requests import (
    MULTIPART,
    ContextText,
    LanguageFields,
    Name,
    Schema,
    Texts,
    TranslationRoute,
    any_fields,
    blocking,
    sent_fields,
)
from quickturn.server.responses import cacheable, json_response, sends
from quickturn.server.verdicts import ListedVerdict, VerdictFields, verdict_fields
from quickturn.text.languages import language_name
from quickturn.translation.messages import NearMatch, Options, Translation

router = APIRouter(route_class=TranslationRoute)

_TYPING_PAUSE_MS = 100  # how long a front end waits after a keystroke


# Text


class DetectedLanguage(TypedDict):
    """A guess at the language of a text."""

    confidence: float  # 0 to 100
    language: str


class TranslateResponse(VerdictFields):
    """The reply for one text. The verdicts and `near_matches` are quickturn's."""

    translatedText: str
    detectedLanguage: NotRequired[DetectedLanguage]
    alternatives: NotRequired[list[str]]
    near_matches: NotRequired[list[NearMatch]]


class BatchTranslateResponse(TypedDict):
    """The reply for a list of texts: each field holds a list."""

    translatedText: list[str]
    detectedLanguage: NotRequired[list[DetectedLanguage]]
    alternatives: NotRequired[list[list[str]]]
    repaired: list[bool]
    in_doubt: list[bool]
    verdicts: list[list[ListedVerdict]]
    near_matches: NotRequired[list[list[NearMatch]]]


class TranslateFields(LanguageFields):
    """How to translate a text. The fields after `alternatives` are quickturn's."""

    format: Literal["text", "html"] = "text"
    alternatives: int = 0
    beam: int = 1
    glossary: Name | None = None
    context: ContextText = ""
    conversation: Name | None = None
    formality: Literal["default", "more", "less"] = "default"
    near_matches: int = 0
    cache: bool = True
    private: bool = False

    def options(self, owner: str) -> Options:
        return Options(
            target=self.target,
            source=None if self._detects else self.source,
            format=self.format,
            beam=self.beam,
            alternatives=max(self.alternatives, 0),
            glossary=self.glossary,
            context=self.context,
            conversation=self.conversation,
            owner=owner,
            cache=self.cache,
            formality=self.formality,
            near_matches=self.near_matches,
        )

    def reply(self, translation: Translation) -> TranslateResponse:
        """Return LibreTranslate's reply, with the parts that these fields ask for."""
        judged = verdict_fields(translation.verdicts)
        reply = TranslateResponse(
            translatedText=translation.text,
            repaired=judged["repaired"],
            in_doubt=judged["in_doubt"],
            verdicts=judged["verdicts"],
        )
        if self._detects:
            reply["detectedLanguage"] = _detected(translation.source, translation.confidence or 0)
        if self.alternatives > 0:
            reply["alternatives"] = list(translation.alternatives)
        if self.near_matches:
            reply["near_matches"] = list(translation.near_matches)
        return reply

    def full_reply(self, translation: Translation) -> dict[str, Any]:
        """Return the reply of quickturn's own endpoints, which also says how it was made."""
        return {
            **self.reply(translation),
            "model": translation.model,
            "served_by": translation.served_by,
        }

    @property
    def _detects(self) -> bool:
        return self.source.lower() == "auto"


class TranslateRequest(TranslateFields):
    """One text or a list of texts, and how to translate them."""

    q: Texts


class CacheableRequest(TranslateRequest):
    """A translation that a cache may keep for `max_age` seconds without asking again."""

    max_age: int = Field(default=0, ge=0, le=limits.CACHE_SECONDS)


class DetectRequest(Schema):
    """A text, and the earlier messages that help to tell its language."""

    q: Texts
    context: ContextText = ""
    conversation: Name | None = None


class SuggestRequest(LanguageFields):
    """A text `q` and its approved translation `s`."""

    q: str
    s: str


class SuggestResponse(TypedDict):
    """The reply once a suggestion has been stored."""

    success: bool


@router.post("/translate")
@policy(api=LIBRETRANSLATE, admission="work", trace=Api.TRANSLATION)
async def translate(
    asked: Annotated[TranslateRequest, any_fields(TranslateRequest)],
) -> TranslateResponse | BatchTranslateResponse:
    """Translate a text, or a list of texts."""
    client = current_client()
    translations = await client.engine.translation.translate(asked.q, asked.options(client.owner))
    replies = [asked.reply(translation) for translation in translations]
    if isinstance(sent_fields()["q"], str):
        return replies[0]
    fields = [dict(reply) for reply in replies]
    batch = {name: [each[name] for each in fields] for name in fields[0]}
    return cast(BatchTranslateResponse, batch)


@router.get(
    "/translate",
    response_model=TranslateResponse | BatchTranslateResponse,
    responses={304: {"description": "The client's copy is still right."}},
)
@policy(api=LIBRETRANSLATE, admission="work", trace=Api.TRANSLATION)
async def translate_cacheable(
    asked: Annotated[CacheableRequest, any_fields(CacheableRequest)],
    if_none_match: Annotated[str, Header(alias="If-None-Match")] = "",
) -> Response:
    """Translate, with a reply that browsers and CDNs can cache."""
    response = json_response(await translate(asked))
    if asked.conversation or not asked.cache or is_private():
        response.headers["Cache-Control"] = "no-store"
        return response
    return cacheable(response, if_none_match, asked.max_age, keyed=bool(current_client().owner))


@router.post("/detect")
@policy(api=LIBRETRANSLATE)
async def detect(
    asked: Annotated[DetectRequest, any_fields(DetectRequest)],
) -> list[DetectedLanguage]:
    """List the likeliest languages of a text."""
    client = current_client()
    guesses = await client.engine.translation.detect(
        "\n".join(asked.q),
        context=asked.context,
        conversation=asked.conversation,
        owner=client.owner,
    )
    return [_detected(guess.language, guess.confidence) for guess in guesses]


@router.post("/suggest")
@policy(api=LIBRETRANSLATE)
@blocking
def suggest(asked: Annotated[SuggestRequest, any_fields(SuggestRequest)]) -> SuggestResponse:
    """Store a translation in the key's memory."""
    client = current_client()
    memory = client.engine.translation.memory
    memory.remember(asked.source, asked.target, asked.q, asked.s, client.owner, share=False)
    return {"success": True}


def _detected(language: str, confidence: float) -> DetectedLanguage:
    return {"confidence": round(confidence * 100.0, 1), "language": language}


# Files


class TranslateFileResponse(TypedDict):
    """The link to a translated file, which needs no API key."""

    translatedFileUrl: str
    review: Review | None  # not LibreTranslate's


@router.post("/translate_file")
@policy(
    api=LIBRETRANSLATE,
    body_limit=limits.FILE_BYTES,
    upload="memory",
    admission="work",
    trace=Api.DOCUMENT,
)
async def translate_file(
    request: Request, asked: Annotated[FileFields, any_fields(FileFields, MULTIPART)]
) -> TranslateFileResponse:
    """Translate a file, and answer with a link once it is done."""
    owner = current_client().owner
    jobs = await job_queue()
    job = await submit_upload(asked.options(owner), asked)
    try:
        with traced("inference"):
            async with aclosing(jobs.watch(job.id, owner)) as changes:
                async for changed in changes:
                    job = changed
                    # This client holds its connection, so it is told of an outage.
                    if job.waiting and not job.waiting.is_input:
                        raise QuickturnError(job.waiting.message, code=job.waiting.code)
        await in_store_thread(jobs.result, job.id, owner)
    except BaseException:  # it failed, or the client left: nobody will come for it
        with suppress(InputError):
            await in_store_thread(jobs.delete, job.id, owner)
        raise
    await note_served(jobs, job)
    link = f"download_file/{job.id}.{job.key}/{quote(job.result_name, safe='')}"
    return {"translatedFileUrl": f"{request.base_url}{link}", "review": job.review}


@router.get("/download_file/{secret}/{name}", response_class=Response, responses=sends("*/*"))
@policy(api=LIBRETRANSLATE, key="linkable")
async def download_file(secret: str, name: str) -> FileResponse:
    """Download a translated file. The link holds a secret, and ends with the key that made it."""
    job_id, _, key = secret.partition(".")
    jobs = await job_queue()
    keys = current_client().server.keys
    await keys.refresh()
    job = await in_store_thread(jobs.unlocked, job_id, key)
    if job.api_key and not keys.access(job.api_key):
        raise InputError("This link has ended with the API key that made it.", code="not_found")
    return await download(jobs, job)


# What clients read before they have a key


class NamedLanguage(TypedDict):
    """A language's code and its English name."""

    code: str
    name: str


class SupportedLanguage(NamedLanguage):
    """A language, with the codes of those that it can be translated into."""

    targets: list[str]


class DefaultLanguages(TypedDict):
    """The pair that a front end shows first."""

    source: NamedLanguage
    target: NamedLanguage


class FrontendSettings(TypedDict):
    """The limits and features that LibreTranslate's front ends ask for."""

    charLimit: int
    frontendTimeout: int
    apiKeys: bool
    keyRequired: bool
    suggestions: bool
    filesTranslation: bool
    supportedFilesFormat: list[str]
    language: DefaultLanguages


@router.get("/languages")
@policy(api=LIBRETRANSLATE, key="none")
async def list_languages() -> list[SupportedLanguage]:
    """List each language, with those that it can be translated into."""
    targets: dict[str, set[str]] = defaultdict(set)
    for source, target in current_client().engine.translation.pairs():
        targets[source] |= {source, target}  # LibreTranslate lists each as its own target
        targets[target].add(target)
    return [
        {"code": code, "name": language_name(code), "targets": sorted(targets[code])}
        for code in sorted(targets)
    ]


@router.get("/frontend/settings")
@policy(api=LIBRETRANSLATE, key="none")
async def frontend_settings() -> FrontendSettings:
    """Tell a LibreTranslate front end what this server offers."""
    engine = current_client().engine
    keys = current_client().server.keys
    await keys.refresh()
    has_keys = not keys.is_open
    targets = {target for _, target in engine.translation.pairs()}
    target = "en" if "en" in targets else min(targets, default="en")
    return {
        "charLimit": limits.TEXT_CHARACTERS,
        "frontendTimeout": _TYPING_PAUSE_MS,
        "apiKeys": has_keys,
        "keyRequired": has_keys,
        "suggestions": True,
        "filesTranslation": True,
        "supportedFilesFormat": list(SUFFIXES),
        "language": {
            "source": {"code": "auto", "name": "Auto Detect"},
            "target": {"code": target, "name": language_name(target)},
        },
    }
