"""A service over models that follow a script: for faults, for timing, and for Chinese."""

import asyncio
from types import SimpleNamespace

from quickturn.models.translator import GREEDY, TranslatorOutput
from quickturn.runtime.settings import Settings
from quickturn.translation.messages import Options
from quickturn.translation.service import TranslationService


class Scripted:
    """Writes what `script` makes of each sentence, once `gate` is open."""

    def __init__(self, script=str, id="scripted"):
        self.script, self.id = script, id
        self.asked, self.urgencies, self.cancelled = [], [], []
        self.gate = asyncio.Event()
        self.gate.set()

    def fits(self, text):
        return len(text) <= 300

    def knows(self, character):
        return True

    async def translate(self, sources, urgency, search=GREEDY):
        self.asked += sources
        self.urgencies.append(urgency)
        try:
            await self.gate.wait()
        except asyncio.CancelledError:
            self.cancelled += sources
            raise
        return [TranslatorOutput(self.script(source.text)) for source in sources]

    @property
    def texts(self):
        return [source.text for source in self.asked]

    async def until_asked(self, count):
        async with asyncio.timeout(10):
            while len(self.asked) < count:  # noqa: ASYNC110
                await asyncio.sleep(0)


def service_over(models, **settings):
    """`models` maps each pair to its model."""

    async def translator(source, target):
        return models[source, target]

    lineup = SimpleNamespace(
        settings=Settings(**settings), translation_pairs=lambda: set(models), translator=translator
    )
    return TranslationService(lineup)


def through(script, text, source="en", target="de", **options):
    pair = source.partition("-")[0], target.partition("-")[0]
    service = service_over({pair: Scripted(script)})
    return asyncio.run(service.translate([text], Options(target, source, **options)))[0]
