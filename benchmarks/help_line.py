"""The help line and the synthetic caller that the tool benchmarks share."""

import time
from typing import Literal

import numpy as np

from quickturn import Assistant, Engine, lookup
from quickturn.audio.samples import LISTENING_RATE, Samples, resample
from quickturn.conversation.tools.tool import Function
from quickturn.lab.probe.voice import AUDIBLE_LEVEL
from quickturn.models.piper import Piper

CALLER_VOICE = "en_US-john-medium"
DATA = {
    "checking": "Checking balance: $1,240",
    "savings": "Savings balance: $8,300",
    "order": "Your last order ships on Tuesday.",
    "payment": "Last payment: $42 for groceries",
    "north": "The north branch closes at five.",
    "south": "The south branch closes at six.",
}


def help_line(prompt: str, delay_s: float, **options: object) -> Assistant:
    def slowly(key: str) -> str:
        time.sleep(delay_s)
        return DATA[key]

    @lookup("What is my balance?", "How much is in my account?")
    def balance(account: Literal["checking", "savings"]) -> str:
        return slowly(account)

    @lookup("Where is my last order?", "When will my order arrive?")
    def last_order() -> str:
        return slowly("order")

    @lookup("What was my last payment?", "My latest transaction")
    def last_payment() -> str:
        return slowly("payment")

    @lookup("When does the branch close?", "What are the opening hours?")
    def hours(branch: Literal["north", "south"]) -> str:
        return slowly(branch)

    tools: list[Function] = [balance, last_order, last_payment, hours]
    return Assistant(prompt, tools=tools, **options)  # type: ignore[arg-type]


class Voice:
    """The same sound on every run, with no silence at either end."""

    def __init__(self, engine: Engine) -> None:
        self._piper = Piper(engine.models.store.path(CALLER_VOICE), engine.models.threads)
        self._piper.scales |= {"noise_scale": 0, "noise_w": 0}
        self._said: dict[str, Samples] = {}

    def say(self, text: str) -> Samples:
        if text not in self._said:
            plan = self._piper.plan(self._piper.phonemes(text), speed=1)
            sound = self._piper.render(plan, 0, plan.frames)
            sound = resample(sound, self._piper.sample_rate, LISTENING_RATE)
            sound *= np.float32(0.5 / np.abs(sound).max())
            audible = np.flatnonzero(np.abs(sound) > AUDIBLE_LEVEL / 2)
            self._said[text] = sound[audible[0] : audible[-1]]
        return self._said[text]
