import random
import re
import time
import timeit
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.models.piper import espeak_phonemes
from quickturn.tts.normalise import normalise, readable_length

FRAGMENTS = [
    *("0", "1", "12", "2024", "555", "٣", "½", "am", "km", "May", "Dr", "St", "million", "word"),
    *(
        "http://",
        "www",
        "com",
        "&#1;",
        "&lt;",
        "```",
        "😊",
        "你",
        *" \n\x00.,:/-+$€%#@*_[]()<>|~^x",
    ),
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join) | st.text(st.characters())
quick = settings(derandomize=True, max_examples=400, deadline=None, database=None)

MARKUP = {
    "**Bold**, _slanted_ and ~~struck~~ `some_code`.": "Bold, slanted and struck some code.",
    "## Title\n\n- one\n* [x] two\n3. Three": "Title. one. two. 3, Three",
    "> a line that\nwraps": "a line that wraps",
    "See [the docs](https://a.io/b_(c)) ![a cat](c.png)[^1].": "See the docs a cat.",
    "| Name | Age |\n|---|--:|\n| Ann | 30 |\n": "Name, Age. Ann, 30.",
    "```python\nreturn x\n```": "return x.",
    "<b>Tom</b>&nbsp;said<br>Hi": "Tom said. Hi",
    "Great 😊! Go 👩‍👩‍👧 🇫🇷 ❤️ on": "Great! Go on",
    "Wait... what…": "Wait, what.",
    "one.Two - three": "one. Two — three",
    "This is **very": "This is very",
    "See [the docs](https://exa": "See the docs",
    '!" Next': "Next",
    "👍": "",
    "---": "",
}
ENGLISH = {
    "See https://www.example.com/docs?x=1.": "See example dot com slash docs.",
    "http://a.io/d/1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74/edit": "a dot io",
    "jo_b@example.org": "jo underscore b at example dot org",
    "$49.95": "49 dollars and 95 cents",
    "$1.01, $0.50, £3.00": "1 dollar and 1 cent, 50 cents, 3 pounds",
    "¥1,280 (€5 million)": "1,280 yen (5 million euros)",
    "a $5 bill": "a 5 dollar bill",
    "$5-$10, -$1.5B": "5 to 10 dollars, minus 1.5 billion dollars",
    "$9/month or 283.82 €": "9 dollars per month or 283 euros and 82 cents",
    "€5 EUR, $5 CAD, 5 CAD": "5 euros, 5 dollars CAD, 5 Canadian dollars",
    "$1980": "1,980 dollars",
    "3/4, 1 1/2 hours": "3 quarters, 1 and a half hours",
    "½ tsp, 2/3 cup, 1½ kg": "half a teaspoon, 2 thirds of a cup, 1 and a half kilograms",
    "24/7, 8/10, 7/3": "24 7, 8 out of 10, 7 over 3",
    "14:30, 9:05 am, 9:00": "14 30, 9 oh 5 A-M, 9 o'clock",
    "9am-5pm": "9 A-M to 5 P-M",
    "at 9 a.m. Monday or 5 p.m.": "at 9 A-M Monday or 5 P-M.",
    "16:9": "16 to 9",
    "2024-03-15": "March 15th, 20 24",
    "3/4/2005": "March 4th, 2005",
    "Jan. 22 or 11 May": "January 22nd or the 11th of May",
    "in 1980.": "in 19 80.",
    "1905, 1900, in 1066": "19 oh 5, 19 hundred, in 10 66",
    "1939–1945": "19 39 to 19 45",
    "the 1980s and '90s": "the 19 eighties and nineties",
    "10-15%, 500-1000": "10 to 15%, 500 to 1000",
    "5 * 3 - 2 = 13 > 4": "5 × 3 minus 2 = 13 greater than 4",
    "What is 9 - 4?": "What is 9 minus 4?",
    "-5°C, 1 kg, 60 km/h": "minus 5 degrees Celsius, 1 kilogram, 60 kilometers per hour",
    "~5-10 ft, 2000 mAh": "about 5 to 10 feet, 2,000 milliamp hours",
    ".5, 10k, 2x": "0.5, 10 thousand, 2 times",
    "v2.0, 3.11.7": "version 2 point 0, 3 point 11 point 7",
    "(415) 555-0142": "4 1 5, 5 5 5, 0 1 4 2",
    "+86 138 0013 8000": "plus 8 6, 1 3 8, 0 0 1 3, 8 0 0 0",
    "order #A-10293": "order number A- 1 0 2 9 3",
    "Your code is 1984.": "Your code is 1 9 8 4.",
    "12345678": "1 2 3 4 5 6 7 8",
    "Ask Dr. Lee on Main St. in St. Louis.": "Ask Doctor Lee on Main Street in Saint Louis.",
    "Mr. Li, e.g. is No. 1, etc.": "Mister Li, for example is number 1, et cetera.",
    "J. K. Rowling and/or the U.S. Army": "J K Rowling and or the U-S Army",
}

# The same characters, read differently by their context.
BY_CONTEXT = {
    "World War II; an IV drip": "World War 2; an I-V drip",
    "Henry VIII, Rocky IV, stage IV": "Henry the 8th, Rocky 4, stage 4",
    "Chapters I and IV; Super Bowl XL; size XL": "Chapters 1 and 4; Super Bowl 40; size XL",
    "Elizabeth I ruled. Tell Mary I called": "Elizabeth the 1st ruled. Tell Mary I called",
    "due on 3/4, cut by 3/4, by 10/15": "due on March 4th, cut by 3 quarters, by October 15th",
    "due 10-15-23, code 10-15-23": "due October 15th, 23, code 1 0, 1 5, 2 3",
    "HER2, 60 W bulbs, 5 GB free": "HER 2, 60 watt bulbs, 5 gigabytes free",
    "Ayr 38 - 17 Melrose": "Ayr 38 to 17 Melrose",
    "wins £11m deal, pays £2m today": "wins 11 million pound deal, pays 2 million pounds today",
    "AT&T is No.1, on 555 9393": "A-T and T is number 1, on 5 5 5, 9 3 9 3",
    "card ending in 7305 owes": "card ending in 7 3 0 5 owes",
    "code 7305 unlocks; call 7305 users": "code 7 3 0 5 unlocks; call 7305 users",
    "expires 12/28": "expires December 28",
    "Your Visa expires 12/28": "Your Visa expires December 20 28",
    "Check-in: 6/14": "Check-in: June 14th",
    "The probability is 1/6": "The probability is 1 sixth",
    "15-Mar-2024, 1/1/27-3/31/27": "the 15th of March, 20 24, January 1st, 27 to March 31st, 27",
    "They are 18-7, and won 24-17": "They are 18 and 7, and won 24 to 17",
    "Our hours are 9-5": "Our hours are 9 to 5",
    "She won 6-4, 7-5 in a 4-4-2": "She won 6 4, 7 5 in a 4 4 2",
    "a 70/30 split at odds of 5/1": "a 70 30 split at odds of 5 to 1",
    "55 pine st, austin, tx 78701": "55 Pine Street, austin, Texas 7 8 7 0 1",
    "2 diet dr peppers or 15000 tacos": "2 diet dr peppers or 15000 tacos",
    "Text STOP to 55444, like 55444 users": "Text STOP to 5 5 4 4 4, like 55444 users",
    "4821 is your login code": "4 8 2 1 is your login code",
    "Card ****4821 or xxxx-4821": "Card ending in 4 8 2 1 or ending in 4 8 2 1",
    "Press * or dial *67": "Press star or dial star 67",
    "Press the *red* key or the *2nd* one": "Press the red key or the 2nd one",
    "A plan A is no vitamin": "A plan A- is no vitamin",
    "< 5 mi. west, 8a-6p": "less than 5 miles west, 8 A-M to 6 P-M",
    "2 × 500 ml bottles": "2 times 500 milliliter bottles",
    "1mg/5mL, 2 mg/kg/day": "1 milligram per 5 milliliters, 2 milligrams per kilogram per day",
    "ran it in 2:01:09": "ran it in 2 hours 1 minute 9 seconds",
    "scored 11/12, rated 4.5/5": "scored 11 out of 12, rated 4.5 out of 5",
    "Mon-Fri, closed Sun.": "Monday to Friday, closed Sunday.",
    "Jan saw the Sun on Sat, Jan 5": "Jan saw the Sun on Saturday, January 5th",
    "June 28 - July 2": "June 28th to July 2nd",
    "2024-03-15T10:30:00Z": "March 15th, 20 24 at 10 30 UTC",
    "1420 Elm St, TX 78701": "14 20 Elm Street, Texas 7 8 7 0 1",
    "905 N. Oak Dr. Ste. 210": "9 oh 5 North Oak Drive suite 2 10",
    "London NW1 6XE": "London N-W 1, 6 X-E",
    "room 101; the room is 250 sq ft": "room 1 oh 1; the room is 250 square feet",
    "a year ending in 2025": "a year ending in 20 25",
    "a card ending in 2025": "a card ending in 2 0 2 5",
    "Order 4821 ships; order 4821 units": "Order 4 8 2 1 ships; order 4821 units",
    "The code for the door is 4821.": "The code for the door is 4 8 2 1.",
    "code SAVE20, reference KEPTUVAX": "code SAVE 20, reference K-E-P-T-U-V-A-X",
    "TR7706 and an A320": "T-R 7 7 0 6 and an A- 3 20",
    "$-20.50": "minus 20 dollars and 50 cents",
    "$50k-$70k": "50 thousand dollars to 70 thousand dollars",
    "gate 5L; a 5L jug": "gate 5L; a 5 liter jug",
    "5m people, 5m away, 5m ago": "5 million people, 5 meters away, 5 minutes ago",
    "32 psi, 90 kPa, 95 mg/dL": "32 P-S-I, 90 kilopascals, 95 milligrams per deciliter",
    "its $5 billion budget; the $5 you owe": "its 5 billion dollar budget; the 5 dollars you owe",
    'He is 5\'10", with a 27" screen': "He is 5 foot 10, with a 27 inch screen",
    'She said "I am 27" today': 'She said "I am 27" today',
    "12 in x 8 in, or 1 in 5": "12 inches by 8 inches, or 1 in 5",
    "Bake at 180C for 1h 30m": "Bake at 180 degrees Celsius for 1 hour 30 minutes",
    "a 2-0 win, 6 × 10²³": "a 2 nil win, 6 × 10 to the power of 23",
    "Edward I (1272-1307)": "Edward the 1st (12 72 to 13 oh 7)",
}
OTHER_SCRIPTS = {
    "Say こんにちは or שלום.": "Say konnichiha or shalom.",
    "محمد, спасибо, 北京": "muhammad, spasibo, beijing",
    "Nguyễn has ٣٤ 𝐜𝐚𝐭𝐬": "Nguyen has 34 cats",
    "π is no word, but λόγος is": "π is no word, but logos is",
}


@pytest.mark.parametrize(
    ("text", "expected"), (MARKUP | ENGLISH | BY_CONTEXT | OTHER_SCRIPTS).items()
)
def test_english_is_read_as_a_person_would(text: str, expected: str) -> None:
    assert normalise(text, "en_US") == expected


@pytest.mark.parametrize(
    "text",
    [
        "No. It's fine; really: yes, (I think) so!",
        "The 21st run had 1,280 people, 3.14 on average, 50% of 1000000.",
        "COVID-19, MP3, 5G, 4K and seat 12B",
        "I have 2 in my bag, and 1 more.",
    ],
)
def test_what_espeak_reads_well_is_left_alone(text: str) -> None:
    assert normalise(text, "en") == text


def test_british_dates_put_the_day_first() -> None:
    assert normalise("3/4/2005", "en-GB") == "April 3rd, 2005"


def test_other_languages_lose_markup_and_keep_numbers() -> None:
    assert normalise("**Dr.** Li: 3,50 € um 14:30 😊", "de") == "Dr. Li: 3,50 € um 14:30"
    assert (
        normalise("请看https://www.example.com/a?b=1，**谢谢**。", "zh")
        == "请看example点com斜杠a，谢谢。"
    )


def test_a_voice_keeps_its_own_script_and_respells_the_others() -> None:
    assert normalise("Привет, שלום", "ru") == "Привет, shalom"
    assert normalise("Nguyễn", "vi") == "Nguyễn"
    assert normalise("他说こんにちは", "zh") == "他说 konnichiha"
    assert normalise("Teil II", "de") == "Teil 2"


def test_espeak_names_no_script_and_no_letter() -> None:
    letters = [c for c in map(chr, range(0x180, 0x20000)) if c.isalpha()]
    for letter in random.Random(0).sample(letters, 600) + list("こشשжλễ"):
        said = "".join(espeak_phonemes(normalise(f"go {letter}{letter}o on", "en"), "en-us"))
        assert not re.search("l.ɛɾɚ|ɹəbɪk|bɹuː|ɹˌoʊmən", said), letter


def test_any_jumble_of_numerals_is_read() -> None:
    pieces = re.findall(r"\d+|[A-Za-z]+|.", " ".join([*ENGLISH, *BY_CONTEXT, "vixen"]))
    chance = random.Random(0)
    for _ in range(3000):
        start = chance.randrange(len(pieces))
        jumble = pieces[start : start + 12]
        jumble.insert(chance.randrange(len(jumble)), chance.choice(pieces))
        result = normalise("".join(jumble), chance.choice(["en", "en-GB", "zh", "de"]))
        assert "Co" not in map(unicodedata.category, result)  # no digit stays frozen


@pytest.mark.parametrize(
    "text", ["Visit 1420 West Elm St today or", "Call (916) 447-1400 now or", "It has 5m users now"]
)
def test_a_numeral_waits_for_the_words_that_decide_its_reading(text: str) -> None:
    final = normalise(text, "en")
    for space in re.finditer(" ", text):
        words = text[: space.end()]
        assert final.startswith(normalise(words[: readable_length(words)], "en"))
    assert readable_length(f"{text} ") == len(text) + 1


@quick
@given(texts, st.sampled_from(["en", "zh", ""]))
def test_nothing_reaches_espeak_as_a_command(text: str, language: str) -> None:
    result = normalise(text, language)
    assert not set(result) & set("[]<>*`")
    assert not {unicodedata.category(character) for character in result} & {"Cc", "Cs"}


def test_words_already_read_do_not_change_as_the_sentence_grows() -> None:
    words = "On **March 3, 2021** Dr. Lee paid $5 million for [3/4 of it](http://a.io) at 9:05 am."
    final = normalise(words, "en")
    for space in (index for index, character in enumerate(words) if character == " "):
        assert final.startswith(normalise(words[: space + 1], "en").rpartition(" ")[0])


@pytest.mark.parametrize(
    "unit",
    [*"1 _*.[<\n$a", "1,", "1-", "1 ", "1.", "a.", "a@", "a-", "](", "](a(", "<a b=", "> ", "A. "],
)
def test_hostile_text_takes_linear_time(unit: str) -> None:
    started = time.process_time()
    normalise("1 a" + unit * (20_000 // len(unit)) + "a", "en")
    assert time.process_time() - started < 0.5


def test_sentence_takes_under_a_millisecond() -> None:
    text = "Dr. Lee paid **$49.95** at 14:30 on March 3, 2021, for 3/4 of the order."
    assert min(timeit.repeat(lambda: normalise(text, "en"), number=1, repeat=20)) < 0.001
