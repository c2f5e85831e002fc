"""A model that cannot call tools never takes a form's part, and its caller learns what was done."""

import datetime

import pytest

from quickturn import Assistant, Say, action, hang_up
from quickturn.models.chat import Finish

OFFER = "Do you want me to book a car into the workshop?"


@pytest.fixture
def garage():
    @action("I'd like to book my car in", "My car needs a service", confirm=True)
    def book_job(day: datetime.date):
        """Book a car into the workshop.

        day: Which day suits you?
        """
        return Say("It's in the diary.")

    @action("Cancel my booking", confirm=True)
    def cancel_booking(reference: str):
        """Cancel a booking."""
        return f"Booking {reference} was cancelled."

    @action("Call me back", "Can someone ring me?")
    def request_callback(phone: str):
        """Have a mechanic ring the caller back."""
        return Say("A mechanic will ring you.")

    return Assistant(tools=[book_job, cancel_booking, request_callback, hang_up()])


@pytest.fixture
async def model_says(engine, monkeypatch):
    """Takes the words with which the local model answers everything."""
    chat = await engine.models.chat()

    def script(text):
        async def reply(*_):
            for word in text.split(" "):
                yield f"{word} "
            yield Finish("stop")

        monkeypatch.setattr(chat, "reply", reply)

    return script


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ("But do you schedule me for then?", "Yes, I can book you in for the sixth end of March."),
        ("It makes a funny noise.", "Would you like me to book it?"),
        ("Why does a car need that?", "What day suits you?"),
    ],
)
async def test_the_models_own_offer_or_question_opens_the_form(
    dial, garage, model_says, said, answer
):
    model_says(answer)
    line = await dial(garage)
    assert await line.type(said) == OFFER
    assert await line.type("Yes.") == "Which day suits you?"


@pytest.mark.parametrize("said", ["Put me down for Tuesday.", "Is it booked?"])
async def test_words_far_from_any_example_get_the_right_offer(dial, garage, said):
    assert await (await dial(garage)).type(said) == OFFER


async def test_an_offered_action_reads_its_values_back(dial, garage):
    line = await dial(garage)
    assert (await line.type("Ring me back on 01632 960123.")).endswith("ring you back?")
    assert "phone 0 1 6" in await line.type("Yes.") and not line.used


async def test_hang_on_is_no_hang_up(dial, garage, model_says):
    model_says("Forty pounds.")
    line = await dial(garage)
    await line.type("I'd like to book my car in on Friday.")
    assert (await line.type("Hang on, how much is that?")).startswith("Forty pounds.")
    await line.type("Go on then.")
    await line.type("No that's all thanks")
    assert line.used == ["book_job", "hang_up"]


async def test_a_report_that_the_model_leaves_out_is_spoken(dial, garage, model_says):
    model_says("That's correct.")
    line = await dial(garage)
    await line.type("Cancel my booking.")
    await line.type("48217")
    assert (await line.type("Yes.")).endswith("Booking 48217 was cancelled.")
