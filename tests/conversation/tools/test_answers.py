import pytest

from quickturn.conversation.tools.answers import judge_answer
from quickturn.conversation.tools.embeddings import TextEmbeddings


async def judged(engine, texts, language="en"):
    embeddings = TextEmbeddings(engine.models, language)
    question = "Shall I book the table for Tuesday?"
    return {text: await judge_answer(text, embeddings, question, ["book"]) for text in texts}


async def test_a_yes_is_known_by_its_meaning(engine):
    texts = [
        "Sounds good",
        "Perfect",
        "Yes, that's all correct",
        "That would be great.",
        "Um, yeah, book the table please.",
        "Tuesday is fine, thanks.",
    ]
    assert await judged(engine, texts) == dict.fromkeys(texts, "yes")


async def test_nothing_else_is_a_yes(engine):
    texts = [
        "Yeah, actually no, make it the thirteenth",
        "Yeah, no.",
        "No, yes.",
        "That isn't correct.",
        "Don't book it.",
        "yes that's fine decaf",
        "Sure, if it's free of charge.",
        "Is that right?",
        "Tuesday.",
        "Thanks.",
        "不是",
        "",
    ]
    assert "yes" not in (await judged(engine, texts)).values()


async def test_the_other_answers_are_told_apart(engine):
    expected = {
        "No, that's incorrect.": "no",
        "Oh, never mind then.": "cancel",
        "Hang on a second.": "wait",
        "Sorry, could you repeat that?": "repeat",
        "Is it booked now?": "status",
        "Do you have parking?": "other",
        "What if I need to cancel?": "other",
    }
    assert await judged(engine, expected) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "yeses", "others"),
    [
        ("es", ["Perfecto", "Muy bien"], ["García", "Marta", "Mesa", "Ocho"]),
        ("zh", ["太好了", "就这么定"], ["刘先生", "马丽"]),
        ("de", ["Einverstanden"], ["Hans", "Schmidt"]),
    ],
)
async def test_a_lone_word_is_no_yes_to_the_multilingual_model(engine, language, yeses, others):
    answers = await judged(engine, [*yeses, *others], language)
    assert [text for text, answer in answers.items() if answer == "yes"] == yeses
