from datetime import date, time, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.conversation.tools.dates import (
    Calendar,
    bare_date,
    find_birth_dates,
    find_dates,
    spoken_date,
)
from quickturn.conversation.tools.figures import in_figures
from quickturn.conversation.tools.times import find_times, spoken_time

SATURDAY = date(2027, 1, 2)


def days(text, language="en", **options):
    calendar = Calendar(SATURDAY, language, **{"looks_ahead": True} | options)
    return [str(day) for day, _ in find_dates(in_figures(text, language), calendar)]


def times(text, language="en", **options):
    return [f"{moment:%H:%M}" for moment, _ in find_times(in_figures(text, language), **options)]


@pytest.mark.parametrize(
    ("text", "language", "day"),
    [
        ("Monday the 18th", "en", "01-18"),
        ("Thursday, the eighteenth", "en", "02-18"),
        ("next Tuesday", "en", "01-05"),
        ("Friday of next week", "en", "01-08"),
        ("a week from tomorrow", "en", "01-10"),
        ("in two weeks", "en", "01-16"),
        ("the day after tomorrow", "en", "01-04"),
        ("the twenty-first of March", "en", "03-21"),
        ("February first at 10:30", "en", "02-01"),
        ("the 3rd of next month", "en", "02-03"),
        ("December 30", "en", "12-30"),
        ("1/13", "en", "01-13"),
        ("am 13. Januar", "de", "01-13"),
        ("übermorgen", "de", "01-04"),
        ("el 13 de enero", "es", "01-13"),
        ("mardi prochain", "fr", "01-05"),
        ("我想约1月13号", "zh", "01-13"),
        ("下周二可以吗", "zh", "01-05"),
        ("二月十三号", "zh", "02-13"),
        ("lieber am 13.", "de", "01-13"),
        ("明天", None, "01-03"),
        ("今晚八点", "zh", "01-02"),
        ("周三六点", "zh", "01-06"),
        ("pasado mañana", "es", "01-04"),
        ("el martes por la mañana", "es", "01-05"),
        ("this evening", "en", "01-02"),
    ],
)
def test_a_day_is_counted_from_today(text, language, day):
    assert days(text, language) == [f"2027-{day}"]


@pytest.mark.parametrize(
    ("text", "language", "day"),
    [
        ("June first nineteen eighty", "en", "1980-06-01"),
        ("the third of July, fifty eight", "en", "1958-07-03"),
        ("May second twenty oh five", "en", "2005-05-02"),
        ("February 29, 1996", "en", "1996-02-29"),
        ("12/25/70", "en", "1970-12-25"),
        ("25/12/1970", "en", "1970-12-25"),
        ("twelve twenty five nineteen seventy", "en", "1970-12-25"),
        ("07041985", "en", "1985-07-04"),
        ("1985-07-04", "en", "1985-07-04"),
        ("no, nineteen fifty eight", "en", "1958-10-09"),
        ("el 3 de julio de 1958", "es", "1958-07-03"),
        ("1990年3月5日", "zh", "1990-03-05"),
        ("October 9", "en", None),
        ("March 9 at 10", "en", None),
        ("March 9, 10 am", "en", None),
        ("March 5, 2031", "en", None),
    ],
)
def test_a_date_of_birth_is_past_and_has_its_year(text, language, day):
    calendar = Calendar(SATURDAY, language, current=date(1975, 10, 9))
    found = find_birth_dates(in_figures(text, language), calendar)
    assert [str(each) for each, _ in found] == ([day] if day else [])


@pytest.mark.parametrize(
    "text", ["May I sit down", "the 31st of June", "the second one", "sometime next week"]
)
def test_words_that_name_no_day_give_none(text):
    assert days(text) == []


def test_a_lookup_takes_the_nearest_day_and_a_correction_stays_near_its_own():
    assert days("December 30 or last Monday", looks_ahead=False) == ["2026-12-30", "2026-12-28"]
    assert days("the 13th, or Friday", current=date(2027, 3, 24)) == ["2027-03-13", "2027-03-26"]


def test_keys_are_a_date_in_the_order_of_the_language():
    keyed = [bare_date("0302", Calendar(SATURDAY, language, True)) for language in ("en", "de")]
    assert keyed == [date(2027, 3, 2), date(2027, 2, 3)]


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("3.30pm", "15:30"),
        ("at 930", "09:30"),
        ("at two thirty", "14:30"),
        ("half past one", "13:30"),
        ("quarter to eleven", "10:45"),
        ("eight o'clock in the evening", "20:00"),
        ("good morning, at 3 please", "15:00"),
        ("noon", "12:00"),
        ("12 a.m.", "00:00"),
        ("um 15 Uhr", "15:00"),
        ("下午三点半", "15:30"),
        ("晚上七点一刻", "19:15"),
        ("十一点零五分", "11:05"),
        ("tonight at eight", "20:00"),
        ("it hurt all night, so at nine", "09:00"),
    ],
)
def test_a_time_is_read_as_a_recogniser_writes_it(text, moment):
    assert times(text) == [moment]


@pytest.mark.parametrize(
    ("text", "language", "moment"),
    [
        ("a las nueve y media de la noche", "es", "21:30"),
        ("a las diez menos cuarto", "es", "09:45"),
        ("a la una", "es", "13:00"),
        ("um halb acht abends", "de", "19:30"),
        ("viertel vor drei", "de", "14:45"),
        ("à huit heures et demie du soir", "fr", "20:30"),
    ],
)
def test_parts_of_an_hour_are_read_in_other_languages(text, language, moment):
    assert times(text, language) == [moment]


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        ("二十五个人", "25个人"),
        ("两位", "2位"),
        ("六", "6"),
        ("幺三八零零", "13800"),
        ("订一张桌子", "订一张桌子"),
        ("我叫张三", "我叫张三"),
        ("早一点", "早一点"),
    ],
)
def test_chinese_numerals_become_figures_only_where_they_count(text, figures):
    assert in_figures(text, "zh") == figures


@pytest.mark.parametrize("text", ["at 555-123-4567", "(555) 321-9876", "my 2 children", "$3.30"])
def test_other_numbers_are_no_time(text):
    assert times(text, loose=True) == []


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 800), st.integers(0, 23), st.integers(0, 59))
def test_what_is_read_back_is_read_as_the_same(days_ahead, hour, minute):
    day = SATURDAY + timedelta(days_ahead)
    assert days(spoken_date(day, SATURDAY, "en")) == [str(day)]
    assert times(spoken_time(time(hour, minute), "en")) == [f"{hour:02}:{minute:02}"]
