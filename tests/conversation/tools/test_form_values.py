"""Values that a form must take as they were meant: a birth date, a price, a message, a switch."""

import datetime

import pytest

from quickturn import Assistant, Say, action, lookup


@pytest.fixture
def pharmacy():
    @action("I need a refill")
    def refill(medicine: str, date_of_birth: datetime.date, day: datetime.date | None = None):
        """Refill a prescription.

        medicine: Which medicine?
        """
        return Say(f"{medicine} {date_of_birth}")

    @action("I want to pay my bill")
    def pay(dollars: float):
        """Pay the bill."""
        return Say(str(dollars))

    @action("Can you deliver it?")
    def deliver(day: datetime.date, signature: bool):
        """Arrange a delivery."""
        return Say(f"signature {signature}")

    @action("Leave a message")
    def leave_message(message: str):
        """Take a message.

        message: What is the message?
        """
        return Say(message)

    @lookup("Do you have {item} in stock?")
    def stock(item: str):
        return Say(f"No {item}.")

    return Assistant(tools=[refill, pay, deliver, leave_message, stock])


@pytest.mark.parametrize(
    ("lines", "last_reply"),
    [
        ("I need a refill|Aspirin|October 9|Nineteen seventy five", "Aspirin 1975-10-09"),
        ("I need a refill|I don't remember what it's called", "Which medicine?"),
        ("I want to pay my bill|Forty two fifty", "42.5"),
        ("Can you deliver it on Friday?|No need|Yes", "signature False"),
        (
            "Leave a message|I will be late, so keep it for me.",
            "I will be late, so keep it for me.",
        ),
        ("Do you have aspirin in stock?|What about cough syrup?", "No cough syrup."),
    ],
)
async def test_a_value_is_taken_as_it_was_meant(dial, pharmacy, lines, last_reply):
    line = await dial(pharmacy)
    replies = [await line.type(text) for text in lines.split("|")]
    assert replies[-1] == last_reply, replies
