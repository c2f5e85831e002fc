"""fxtranslate, a second engine for Firefox models: the measure of our graphs, and their standby."""

import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sentencepiece import SentencePieceProcessor

from quickturn.models.graphs.sessions import Interruption
from quickturn.models.translation.check_sentences import check_sentences
from quickturn.models.translation.marian_files import MarianFiles
from quickturn.models.translation.translator import (
    Pair,
    SearchOptions,
    SourceSentence,
    TranslatorOutput,
)
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import Steps

if TYPE_CHECKING:
    import fxtranslate

_KEPT = ("model.bin", "source.spm", "target.spm", "shortlist.bin")


def keep_originals(files: MarianFiles, folder: Path) -> None:
    originals = files.model, files.source_words, files.target_words, files.shortlist
    for original, name in zip(originals, _KEPT, strict=True):
        if original:
            shutil.copyfile(original, folder / name)


def reference_engine(folder: Path) -> "fxtranslate.Translator":
    import fxtranslate

    kept = [(folder / name).read_bytes() for name in _KEPT if (folder / name).exists()]
    try:
        return fxtranslate.Translator(*kept)
    except ValueError as error:
        raise ModelError(f"fxtranslate cannot load the model: {error}.") from None


def reference_outputs(folder: Path, model_name: str) -> dict[str, str]:
    engine = reference_engine(folder)
    return {text: engine.translate(text) for text in check_sentences(model_name.split(".")[1])}


class FxTranslateFallback:
    """Greedy and one sentence at a time, with no drafts, prefixes, alternatives or links."""

    batch_rows = 1
    continues = False

    def __init__(self, folder: Path, fallback: str) -> None:
        self.words = SentencePieceProcessor(str(folder / "source.spm"))
        self.fallback: str | None = fallback
        self._folder = folder
        self._own = threading.local()  # an engine works only on the thread that made it

    def check_pair(self, pair: Pair) -> None:
        pass

    def translate(
        self,
        sources: Sequence[tuple[Pair, SourceSentence]],
        search: SearchOptions,
        stop: Interruption,
    ) -> Steps[list[TranslatorOutput]]:
        if not hasattr(self._own, "engine"):
            self._own.engine = reference_engine(self._folder)
        outputs = []
        for _, source in sources:
            yield
            outputs.append(TranslatorOutput(self._own.engine.translate(source.text)))
        return outputs
