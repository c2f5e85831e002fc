"""Tasks that take several turns."""

import datetime
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, Field

from quickturn import Ask, Assistant, Call, Say, action, lookup
from quickturn.audio.samples import LISTENING_RATE
from quickturn.conversation import events as e
from quickturn.conversation.history import new_id
from quickturn.conversation.options import Listening
from quickturn.conversation.tools.spelling import find_spellings

ALL = "Book an appointment for John Smith on January 12th at 3 pm, my number is 555-0123."
BOOKED = ("John Smith", "2027-01-12", "15:00", "5550123")


def on_a_weekday(day):
    if day.weekday() > 4:
        raise ValueError("We are closed then.")
    return day


class Clinic:
    def __init__(self):
        self.booked = []
        self.assistant = Assistant(tools=[self.book, self.parking, self.free_times])

    @action("I'd like to book an appointment", confirm="{name}, {day} at {time}. Shall I book it?")
    def book(
        self,
        name: str,
        day: Annotated[datetime.date, AfterValidator(on_a_weekday)],
        time: datetime.time,
        phone: Annotated[str, Field(pattern=r"^\d{7}$")],
    ):
        if time.hour == 12:
            return Ask("That is taken. What other time?", "time")
        self.booked.append((name, str(day), f"{time:%H:%M}", phone))
        return Say("Booked.")

    @lookup("Is there parking?", "Are you open on Sunday?")
    def parking(self):
        return Say("Yes, every day.")

    @lookup("What times are free?")
    def free_times(self, day: datetime.date):
        return Say(f"All of {day}.")


@pytest.fixture(scope="module")
def shared_clinic():
    return Clinic()


@pytest.fixture
def clinic(shared_clinic):
    shared_clinic.booked.clear()
    return shared_clinic


@pytest.fixture
async def line(dial, clinic):
    return await dial(clinic.assistant, call=Call(started_at=datetime.datetime(2027, 1, 2, 9)))


async def talk(line, *turns):
    return [await line.type(turn) for turn in turns]


async def test_a_form_lasts_through_side_questions_keys_and_invalid_values(line, clinic):
    assert await line.type("I'd like to book an appointment.") == "Which name?"
    assert await line.type("Sounds good.") == "Which name?"
    assert await line.type("John Smith.") == "Which day?"
    assert await line.type("Are you open on Monday?") == "Yes, every day. Which day?"
    assert (await line.type("What is the capital of France?")).endswith("Which day?")
    assert await line.type("Tomorrow.") == "We are closed then. Which day?"
    assert await line.type("How about Tuesday the twelfth?") == "Which time?"
    assert await line.type("What times are free?") == "All of 2027-01-12. Which time?"
    assert await line.type("Three.") == "Which phone?"
    for key in "5550123#":
        line.conversation.press(key)
    read_back = (await line.answer()).item.text
    assert read_back == "John Smith, Tuesday, January 12 at 3 PM. Shall I book it?"
    assert not clinic.booked
    await talk(line, "That would be great.", "Yes.")
    assert clinic.booked == [BOOKED]


@pytest.mark.parametrize(
    ("turns", "index", "value"),
    [
        (["Yeah, actually no, make it the thirteenth"], 1, "2027-01-13"),
        (["Thursday, not Tuesday."], 1, "2027-01-14"),
        (["Tuesday doesn't work for me.", "Monday the 18th."], 1, "2027-01-18"),
        (["Can we make it 4 instead?"], 2, "16:00"),
        (["No.", "The time.", "Half past nine."], 2, "09:30"),
        (["Make it noon.", "Yes.", "Two fifteen."], 2, "14:15"),
        (["No, my last name is Smythe."], 0, "John Smythe"),
        (["No, the name is a re-orlopus. That's m-a-r-i-a-l-o-p-e-z."], 0, "Maria Lopez"),
        (["No, it's John Smith.", "S, M, Y, T, H."], 0, "John Smyth"),
        (["My number is wrong.", "555 1234 567", "555", "98", "76"], 3, "5559876"),
    ],
)
async def test_a_correction_is_read_back_and_changes_no_more(line, clinic, turns, index, value):
    replies = await talk(line, ALL, *turns)
    assert replies[-1].endswith("Shall I book it?") and not clinic.booked
    await line.type("Perfect.")
    assert clinic.booked == [(*BOOKED[:index], value, *BOOKED[index + 1 :])]


async def test_doubt_gets_a_short_question_and_giving_up_closes_the_form(line, clinic):
    replies = await talk(line, ALL, "Hmm, maybe.", "Oh, never mind.", "Yes.")
    assert replies[1:3] == ["Sorry, is that a yes or a no?", "All right, I won't."]
    assert not clinic.booked


async def test_a_change_that_was_not_understood_gets_the_whole_read_back(line):
    replies = await talk(line, ALL, "Yes, but with the other doctor.")
    assert replies[1] == f"Sorry, I didn't catch that. {replies[0]}"


async def test_free_text_is_taken_whole_and_corrected_by_its_name(dial):
    @action("I want to order a pizza", confirm="{count} to {address}?")
    def order(count: int, address: str):
        """address: Where to?"""

    line = await dial(Assistant(tools=[order]))
    await talk(line, "I want to order a pizza.", "Just one.")
    assert await line.type("12 Baker Street, flat 3.") == "1 to 12 Baker Street, flat 3?"
    assert await line.type("No, the address is 40 Elm Road.") == "1 to 40 Elm Road?"
    assert await line.type("The address is wrong.") == "Where to?"


async def test_a_task_that_is_only_hinted_at_is_offered_unless_it_is_done(line, clinic):
    assert await line.type("When can I book a visit?") == "Do you want me to book?"
    await talk(line, "Never mind.", ALL, "Yes.")
    assert "Which" not in await line.type("Thanks, see you on Tuesday at 3.")
    assert await line.type("I'd like to book another appointment.") == "Which name?"


async def test_a_yes_to_other_words_confirms_nothing(line, clinic):
    await line.type(ALL)
    line.conversation.add(e.Item(new_id("item"), "assistant", "Are you still there?"))
    assert (await line.type("Yes.")).endswith("Shall I book it?") and not clinic.booked


async def test_a_form_is_rolled_back_with_a_turn_that_is_deleted(line, clinic):
    await talk(line, ALL, "Make it Friday.")
    line.conversation.delete(line.all(e.ReplyEnded)[-1].item.id)
    line.conversation.delete(line.all(e.ItemAdded)[-1].item.id)
    await line.type("Yes.")
    assert clinic.booked == [BOOKED]


async def test_a_form_outlasts_the_turns_that_filled_it(line, clinic):
    await talk(line, ALL, "Is there parking?")
    line.conversation.delete(line.all(e.ItemAdded)[0].item.id)
    await line.type("Yes.")
    assert clinic.booked == [BOOKED]


async def test_a_yes_that_goes_on_as_a_correction_books_nothing(line, clinic, say):
    await line.type(ALL)
    await line.set(Listening(silence_ms=200))
    yes = np.pad(np.trim_zeros(np.round(say("Yes please."), 2)), (3200, LISTENING_RATE * 3 // 4))
    await line.conversation.hear(np.concatenate([yes, say("Actually no, make it Friday.")]))
    while "Friday" not in (await line.until(e.ReplyEnded, line.answers + 1)).item.text:
        line.answers += 1
    assert not clinic.booked


@action("Book a table", confirm="A table for {people} on {day} at {time}, under {name}. Right?")
def reserve(people: int, day: datetime.date, time: datetime.time, name: str):
    """Reserve a table."""
    return Say("Reserved.")


@pytest.mark.parametrize(
    ("turns", "read_back"),
    [
        (["Me and my wife.", "Friday at 8.", "Ann"], "2 on Friday, January 8 at 8 PM, under Ann"),
        (
            ["Two adults and 3 kids", "Sun", "7", "Jo, Jo Lee"],
            "5 on Sunday, January 3 at 7 PM, under Jo Lee",
        ),
        (
            ["One.", "Tomorrow morning.", "Nine.", "Sam"],
            "1 on Sunday, January 3 at 9 AM, under Sam",
        ),
    ],
)
async def test_a_table_is_for_the_evening_and_for_the_whole_party(dial, turns, read_back):
    call = Call(started_at=datetime.datetime(2027, 1, 2))
    line = await dial(Assistant(tools=[reserve]), call=call)
    assert (await talk(line, "Book a table.", *turns))[-1] == f"A table for {read_back}. Right?"


async def test_a_validator_settles_whether_an_hour_is_in_the_evening(dial):
    @action("Book a lesson", confirm="At {time}?")
    def book(time: Annotated[datetime.time, Field(ge=datetime.time(10))]):
        pass

    line = await dial(Assistant(tools=[book]))
    assert await talk(line, "Book a lesson at 8.", "No, at 11.") == ["At 8 PM?", "At 11 AM?"]


async def test_a_stay_is_counted_from_its_start_and_each_value_is_corrected_alone(dial):
    @action("Book a room", confirm="{check_in} to {check_out}, {email}, breakfast {breakfast}?")
    def book(check_in: datetime.date, check_out: datetime.date, email: str, breakfast: bool):
        """check_in: When do you arrive?
        check_out: When do you leave?
        """

    line = await dial(Assistant(tools=[book]), call=Call(started_at=datetime.datetime(2027, 1, 2)))
    replies = await talk(line, "Book a room.", "Monday.", "Two nights.", "Jo at ex dot org.", "No.")
    assert replies[-1] == "Monday, January 4 to Wednesday, January 6, jo@ex.org, breakfast no?"
    replies = await talk(line, "No, I leave on the 8th.", "And add breakfast.")
    assert replies[-1] == "Monday, January 4 to Friday, January 8, jo@ex.org, breakfast yes?"


async def test_a_datetime_is_asked_for_as_a_day_and_a_time(dial):
    woken = []

    @action("Set a wake-up call")
    def wake(when: datetime.datetime, loud: bool):
        """loud: Should it be loud?"""
        woken.append((when, loud))
        return Say("Set.")

    line = await dial(Assistant(tools=[wake]), call=Call(started_at=datetime.datetime(2027, 1, 2)))
    replies = await talk(line, "Set a wake-up call.", "Tomorrow.", "7.15", "Nope.")
    assert replies[-1] == "Set." and woken == [(datetime.datetime(2027, 1, 3, 7, 15), False)]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.text("bcdefgh", min_size=3, max_size=12), st.sampled_from(["-", " ", ", ", ". "]))
def test_spelled_letters_are_found_however_they_are_parted(word, gap):
    [spelling] = find_spellings(f"That's {gap.join(word.upper())}, thanks.")
    assert spelling.letters == word
