"""How a conversation listens and answers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from quickturn.models.chat import NO_TOOLS, Sampling, Tools

if TYPE_CHECKING:
    from quickturn.tts.lexicon import Lexicon


@dataclass(frozen=True)
class Listening:
    """The options for the caller's side: how turns are detected, and what follows them."""

    detect_turns: bool = True  # False is push-to-talk: the client calls `commit` and `respond`
    silence_ms: int | None = None  # a fixed wait in place of the adaptive one
    patience: float = 1.0  # scales the mean adaptive wait, on top of the assistant's patience
    threshold: float = 0.5  # the speech probability at which a turn starts
    language: str | None = None
    respond: bool = True  # answer each turn unasked
    barge_in: bool = True  # speech over a reply may stop it
    cancel_echo: bool = True
    suppress_noise: bool = False
    hot_words: tuple[str, ...] = ()  # ahead of the assistant's own
    prompt: str = ""  # text that spells words as the transcripts should
    # False is for a simulated caller. Its audio is the only clock, so it may come at any pace:
    # `hear` waits for each pause to be judged, and a reply takes no time to play.
    in_real_time: bool = True


@dataclass(frozen=True)
class Replying:
    """The options for the assistant's side: what a reply is asked for, and how it is spoken."""

    instructions: str
    sampling: Sampling
    spoken: bool = True  # False gives text alone
    voice: str | None = None  # one of `ModelRegistry.voices()` or OpenAI's; None is the default
    language: str | None = None  # picks the default voice
    speed: float = 1.0
    sample_rate: int = 24_000
    fillers: tuple[str, ...] | None = None  # None is the built-in ones of the voice's language
    greeting: str = ""
    lexicon: "Lexicon | None" = None
    say: str = ""  # the reply is exactly these words, with no model and no tools
    tools: Tools = NO_TOOLS  # the client's own; its choice also governs the assistant's
