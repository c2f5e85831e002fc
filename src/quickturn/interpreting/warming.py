"""Loads and runs once what an interpreter between the settings' languages will use."""

import logging
from itertools import permutations
from typing import TYPE_CHECKING

from quickturn.interpreting.directions import ENGLISH, Directions
from quickturn.interpreting.options import Interpreting
from quickturn.interpreting.sayings import Saying
from quickturn.models.lineup import checks
from quickturn.models.lineup.lineup import ModelRegistry
from quickturn.models.recognition.recogniser import language_code
from quickturn.models.recognition.sample_speech import sample_speech
from quickturn.models.store import SelfCheck
from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.scheduler import Urgency
from quickturn.text.languages import base_code

if TYPE_CHECKING:
    from quickturn.translation.service import TranslationService

_log = logging.getLogger("quickturn")


async def warm_interpreter(models: ModelRegistry, translation: "TranslationService") -> None:
    """A direction that cannot be had is reported, and the captions still work."""
    recogniser, tags = await models.recogniser(), models.settings.languages
    for tag in tags:
        language_code(tag, recogniser)
    await models.voice_activity()
    await checks.recognition(recogniser, SelfCheck(), models.scheduler)
    languages = dict.fromkeys(map(base_code, tags if len(tags) > 1 else (*tags, ENGLISH)))
    for source, target in permutations(languages, 2):
        try:
            directions = await Directions.open(models, translation, Interpreting(target, source))
            if drafter := await directions.drafter(source):
                saying = Saying("One, two.", "", source, 0, 1, True)
                await drafter.finish(saying, [sample_speech()], Urgency.REQUEST)
        except QuickturnError as error:
            _log.warning("%s", error)
    for language in languages:
        if voice := await models.voice_for(language):
            await checks.speech(voice, SelfCheck(input="1, 2."), models.scheduler)
