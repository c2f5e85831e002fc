"""Whisper's tokens: the ones that set its task, and the text of the rest."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenizers import Tokenizer

from quickturn.models.recognition.recogniser import Hints

MAX_PROMPT_TOKENS = 128
MAX_CHARACTER_TOKENS = 4


class WhisperVocabulary:
    def __init__(self, folder: Path) -> None:
        generation = json.loads((folder / "generation_config.json").read_bytes())
        self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
        self.end, self.start = self._special("endoftext"), self._special("startoftranscript")
        self.no_speech = self._special("notimestamps") - 1  # its name differs between models
        self.never: list[int] = [t for t in generation["suppress_tokens"] if t < self.end]
        self.never_first: list[int] = generation["begin_suppress_tokens"]
        # Empty for an English-only model, which takes neither a language nor a task token.
        self.languages: dict[str, int] = {
            name.strip("<|>"): token for name, token in generation.get("lang_to_id", {}).items()
        }

    def prefix(self, language: str, hints: Hints) -> list[int]:
        translating = hints.to_english and language != "en"
        prefix = [self.start]
        if self.languages:
            task = self._special("translate" if translating else "transcribe")
            prefix += [self.languages[language], task]
        if prompt := hints.prompt.strip():
            ids = self._tokenizer.encode(f" {prompt}", add_special_tokens=False).ids
            words = [token for token in ids if token < self.end][-MAX_PROMPT_TOKENS:]
            prefix = [self._special("startofprev"), *words, *prefix]
        return [*prefix, self._special("notimestamps")]

    def text(self, tokens: Sequence[int]) -> str:
        return " ".join(self._tokenizer.decode(tokens).replace("\ufffd", "").split())

    def pieces(self, tokens: Sequence[int]) -> Iterator[tuple[str, slice]]:
        """Each token's text, but that the tokens which share a character's bytes stay together."""
        start = 0
        for end in range(1, len(tokens) + 1):
            text = self._tokenizer.decode(tokens[start:end])
            if not text.endswith("\ufffd") or end - start >= 2 * MAX_CHARACTER_TOKENS:
                yield text.replace("\ufffd", ""), slice(start, end)
                start = end

    def _special(self, name: str) -> int:
        token = self._tokenizer.token_to_id(f"<|{name}|>")
        assert token is not None, name
        return token
