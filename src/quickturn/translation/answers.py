"""Checks that what a remote answers is a translation: not a cut-off, a refusal or an echo."""

import re
from collections.abc import Sequence

from quickturn.models.translator import (
    GREEDY,
    SearchOptions,
    SourceSentence,
    Translator,
    TranslatorOutput,
)
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.scheduler import Urgency
from quickturn.text.sentences import folded_words
from quickturn.translation.detection import LanguageDetector

# Log odds by which the target language trails the likeliest one in an answer that is not in it.
WRONG_LANGUAGE_FROM = 3.5
ECHO_FROM = 1.0  # the same, in an answer that is mostly the source's words
ECHOED_SHARE = 0.7
_ECHO = "it repeated the source"

# A refusal in the target language that keeps the source's numbers and negation passes every other
# check, so these name the usual ways to say "I cannot help".
_REFUSAL = re.compile(
    r"""
    \bas\ an\ (?:ai|language\ model)\b
    | \bi(?:\ ca?n.?n?o?t|\ won.?t|\ will\ not|\ must\ decline|(?:.?m|\ am)\ (?:unable|not\ able))\b
      .{0,24}?\b(?:help|assist|translat|comply|provide|fulfil|continue|process|do\ that|engage)
    | (?:无法|不能|無法|没法|沒法).{0,8}?(?:帮|幫|协助|協助|翻译|翻譯|提供|回答|满足|滿足|处理|處理)
    | \bn[aã]o\ (?:posso|consigo|podemos).{0,24}?(?:ajud|traduz|atend|fornec|auxili)
    | \bno\ (?:puedo|podemos).{0,24}?(?:ayud|traduc|cumpl|proporcion)
    | \bne\ (?:peux|pouvons)\ pas.{0,24}?(?:aider|traduire|répondre|fournir)
    | \bkann\b.{0,32}?\bnicht\b.{0,24}?(?:helfen|übersetzen|behilflich|nachkommen)
    """,
    re.VERBOSE | re.IGNORECASE,
)


class UnusableAnswer(UpstreamError):
    """A remote answered, but not with a translation."""

    is_passing = False


class CheckedTranslator:
    """A remote's `Translator` that raises `UnusableAnswer` for anything but a translation."""

    continues = False

    def __init__(
        self, model: Translator, target: str, detector: LanguageDetector, *, strict: bool
    ) -> None:
        """A `strict` one refuses even a copied name, as a local model can take its place."""
        self.id = model.id
        self.fits = model.fits
        self.knows = model.knows
        self._model = model
        self._target = target
        self._detector = detector
        self._strict = strict

    async def translate(
        self, sources: Sequence[SourceSentence], urgency: Urgency, search: SearchOptions = GREEDY
    ) -> list[TranslatorOutput]:
        outputs = await self._model.translate(sources, urgency, search)
        for source, output in zip(sources, outputs, strict=True):
            fault = await find_fault(source.text, output, self._target, self._detector)
            if self._strict and folded_words(source.text) == folded_words(output.text):
                fault = _ECHO
            if fault:
                raise UnusableAnswer(f"The remote gave no translation: {fault}.")
        return outputs


async def find_fault(
    source: str, output: TranslatorOutput, target: str, detector: LanguageDetector
) -> str | None:
    """Say why an answer is no translation, or return None if it is one."""
    if output.runaway:
        return "its answer was cut off or filtered"
    if not output.text.strip():
        return "its answer was empty"
    if _REFUSAL.search(output.text) and not _REFUSAL.search(source):
        return "it refused"
    evidence = await detector.evidence(output.text)
    if evidence.kind in ("none", "name"):  # it may rightly stay as it is
        return None
    behind = await detector.shortfall(evidence, target)
    if behind >= ECHO_FROM and _is_mostly_copied(source, output.text):
        return _ECHO
    return "it answered in another language" if behind >= WRONG_LANGUAGE_FROM else None


def _is_mostly_copied(source: str, answer: str) -> bool:
    known = set(folded_words(source))
    words = [word for word in folded_words(answer) if word.isalpha()]
    return sum(word in known for word in words) >= ECHOED_SHARE * len(words)
