"""A clinic's appointment line: quickturn serve --assistant examples/appointments/assistant.py

The bookings are kept in memory, so each start has an empty diary. `quickturn test` plays the calls
in the scenarios folder to it.
"""

import datetime
import threading
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from quickturn import Ask, Assistant, Call, Faq, Say, action, hang_up, transfer

OPENS = datetime.time(9)
CLOSES = datetime.time(17)
SATURDAY = 5

diary: dict[datetime.datetime, tuple[str, str]] = {}  # each patient's name and number
one_at_a_time = threading.Lock()  # each tool runs in a thread of its own


def on_a_weekday(day: datetime.date) -> datetime.date:
    if day.weekday() >= SATURDAY:
        raise ValueError("We are closed on weekends.")
    return day


def in_opening_hours(time: datetime.time) -> datetime.time:
    if not OPENS <= time < CLOSES:
        raise ValueError("We are open from nine to five.")
    return time


@action(
    "I'd like to make an appointment",
    "Can I book a visit?",
    "I need to see a doctor",
    "Can I come in on {day}?",
    "Do you have anything available?",
    unlike=["Cancel my appointment", "How long does an appointment take?"],
    confirm="That's {name}, on {day} at {time}, phone {phone}. Shall I book it?",
)
def book(
    name: str,
    day: Annotated[datetime.date, AfterValidator(on_a_weekday)],
    time: Annotated[datetime.time, AfterValidator(in_opening_hours)],
    phone: Annotated[str, Field(pattern=r"^\d{10}$")],
    call: Call,
) -> Say | Ask:
    """Book an appointment with a doctor.

    name: What is the patient's name?
    day: Which day would you like?
    time: What time would you like?
    phone: What is your phone number?
    """
    start = datetime.datetime.combine(day, time)
    if start <= call.now.replace(tzinfo=None):
        return Ask("That is in the past. Which day would you like?", "day")
    with one_at_a_time:
        if start in diary:
            return Ask("That one is taken. What other time would you like?", "time")
        diary[start] = name, phone
    return Say("You're booked. Is there anything else?")


assistant = Assistant(
    prompt="You answer a clinic's appointment line, in one short sentence.",
    language="en",
    greeting="Riverside Clinic. How can I help?",
    fallback="Sorry, I don't know that. You can ask for the front desk.",
    tools=[
        book,
        Faq(Path(__file__).parent / "faq", verbatim=True),
        transfer("+15555550100"),
        hang_up(),
    ],
)
