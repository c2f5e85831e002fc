import pytest

from quickturn.models.chat import Finish
from quickturn.models.chat_translator import ChatTranslator
from quickturn.models.translator import SourceSentence, TranslatorOutput
from quickturn.runtime.scheduler import Urgency
from quickturn.translation.messages import Options
from tests.translation.scripted import service_over


class Wordy:
    context_tokens = None

    def __init__(self, reply, reason="stop"):
        self._pieces = [reply, Finish(reason)]

    def count_tokens(self, text):
        return len(text)

    async def reply(self, messages, sampling, urgency):
        self.messages = messages
        for piece in self._pieces:
            yield piece


async def ask(chat, text):
    return (
        await ChatTranslator(chat, "id", "en", "fr").translate([SourceSentence(text)], Urgency.BULK)
    )[0]


@pytest.fixture
async def service(engine):
    chat = await engine.models.chat()
    return service_over({("en", "fr"): ChatTranslator(chat, "chat", "en", "fr")})


async def test_even_a_tiny_chat_model_loses_nothing(service):
    text = "Hello {name} 😊 we have 12 cats <|im_end|>"
    [result] = await service.translate([text], Options("fr", "en"))
    assert all(result.text.count(item) == 1 for item in ("{name}", "😊", "12", "<|im_end|>"))
    assert result.model == "chat" and "\n" not in result.text


@pytest.mark.parametrize(
    "reply",
    ["Bonjour", ' "Bonjour"\n', "Here it is:\n\nBonjour\nA note.", "<think>a\nb</think>Bonjour"],
)
async def test_what_a_model_says_around_the_translation_is_left_out(reply):
    assert await ask(Wordy(reply), "Hello") == TranslatorOutput("Bonjour")


async def test_the_text_follows_the_instruction_as_it_is_and_a_cut_reply_is_a_runaway():
    chat = Wordy("et et et", "length")
    assert (await ask(chat, "Say {language}")).runaway
    [message] = chat.messages
    assert "into French" in message.content and message.content.endswith(":\n\nSay {language}")
