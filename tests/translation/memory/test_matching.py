"""What an entry holds for: other case, punctuation and emoji, values in slots, and regions."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from quickturn.runtime.errors import LimitError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import schema
from quickturn.runtime.store.database import open_database
from quickturn.translation.memory import Entry, Memory
from quickturn.translation.memory.entries import digest
from quickturn.translation.memory.files import read_file, write_file
from quickturn.translation.memory.matching import entry_key, match, search_keys

HOMES = Path(__file__).parents[2] / "homes"


def looked_up(pair, text, translation, asked):
    """What a memory of this one entry gives: it must both find the entry and match it."""
    entry = Entry(*pair.split(), text, translation)
    found = match(asked, entry)
    if not (found and found.is_literal):
        return None
    assert entry_key(entry) in search_keys(entry.source, entry.target, asked)
    return found.filled()


@pytest.mark.parametrize(
    ("pair", "text", "translation", "asked", "expected"),
    [
        ("en pt", "Sold out", "Esgotado", "SOLD OUT", "ESGOTADO"),
        ("en pt", "Sold out", "Esgotado", "Sold out!", "Esgotado!"),
        ("en pt", "Sold out", "Esgotado", "sold out?? 😢", "esgotado?? 😢"),
        ("en pt", "Sold out", "Esgotado", "🔥 Sold 🔥 out :(", "🔥 Esgotado 🔥 :("),
        ("en pt", "SOLD OUT!", "ESGOTADO!", "Sold out", "Esgotado"),
        ("en pt", "Thanks! 😊", "Obrigado! 😊", "thanks 🙏", "obrigado 🙏"),
        ("en pt", "Qty", "Qtd.", "Qty:", "Qtd.:"),
        ("en pt", "Is it ready?", "Está pronto?", "is it ready", "está pronto?"),
        ("en pt", "See bit.ly/aB", "Veja bit.ly/aB", "SEE bit.ly/Ab", "VEJA bit.ly/Ab"),
        ("en de", "Shipping", "Versand", "shipping", "Versand"),
        ("pt en", "Eu aceito", "I accept", "eu aceito", "I accept"),
        ("en es", "Sold out", "Agotado", "Sold out!", "¡Agotado!"),
        ("es en", "¡Agotado!", "Sold out!", "agotado", "sold out"),
        ("en fr", "Sold out.", "Épuisé.", "Sold out?", "Épuisé\u00a0?"),
        ("en tr", "Cancel", "İptal edin", "CANCEL", "İPTAL EDİN"),
        ("en zh-Hans", "Sold out.", "已售罄。", "SOLD OUT!", "已售罄！"),
        ("zh-Hans en", "没有货", "Out of stock", "没有货！😭", "Out of stock!😭"),
        ("zh-Hans en", "不退款。", "No refunds.", "不退款？", "No refunds?"),
        # The words are the same, but not the meaning.
        ("pt en", "Está pronto?", "Is it ready?", "Está pronto.", None),
        ("en pt", "No.", "N.º", "No", None),
        ("en pt", "Call US", "Ligue para os EUA", "Call us", None),
        ("en pt", "Rated ⭐⭐⭐", "Três estrelas", "Rated ⭐", None),
        ("en pt", "👍", "Certo", "👎", None),
    ],
)
def test_case_end_punctuation_and_emoji_are_put_back(pair, text, translation, asked, expected):
    assert looked_up(pair, text, translation, asked) == expected


SHIPPED = ("en pt", "Hi {name}, order {id} has shipped.", "O pedido {id} foi enviado, {name}.")
GREETING = ("en pt", "Hello {name}", "Olá, {name}")
CHINESE = ("zh-Hans en", "您的订单{id}将在下午{hour}点送达。", "Order {id} arrives at {hour} p.m.")


@pytest.mark.parametrize(
    ("entry", "asked", "expected"),
    [
        (SHIPPED, "Hi Ana, order #A-1 has shipped.", "O pedido #A-1 foi enviado, Ana."),
        (SHIPPED, "hi Ana de Sá, order 7 has shipped!", "o pedido 7 foi enviado, Ana de Sá!"),
        (SHIPPED, "Hi {user}, order {n} has shipped.", "O pedido {n} foi enviado, {user}."),
        (SHIPPED, "Hi Ana, order 7 never has shipped.", None),
        (SHIPPED, "Hi Ana, order has shipped.", None),
        (GREETING, "Hello Vitória Leite 👋", "Olá, Vitória Leite 👋"),
        (GREETING, "Hello {name}", "Olá, {name}"),
        (GREETING, "Hello there", None),
        (GREETING, "Hello Everyone", None),
        (GREETING, "HELLO CANCEL ORDER", None),
        (GREETING, "Hello Ana, I want a Refund", None),
        (("en pt", "{n}kg left", "Restam {n} kg"), "5kg left", "Restam 5 kg"),
        (("en pt", "{a} of {b}", "{a} de {b}"), "3 of 10", "3 de 10"),
        (("en pt", "{n} by {n}", "{n} ao quadrado"), "3 by 4", None),
        (("en pt", "Order {id}", "O pedido"), "Order 7", None),
        (CHINESE, "您的订单 A12 将在下午３点送达。", "Order A12 arrives at 3 p.m."),
        (CHINESE, "您的订单没有将在下午3点送达。", None),
    ],
)
def test_a_slot_takes_a_value_but_never_a_part_of_the_sentence(entry, asked, expected):
    assert looked_up(*entry, asked) == expected


def test_whatever_an_entry_matches_leads_to_its_key_and_nothing_raises():
    chance = random.Random(4)
    pieces = [*"  ,.!?¿-货不İß", "Hi", "ok", "US", "7", "{a}", "{{b}}", "😊", ":)", "\n", "x.y/Z"]
    matched = 0
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 6))).strip() or "x"
        entry = Entry("en", chance.choice(["es", "fr", "zh-Hans"]), text, f"T {text}")
        asked = text.replace("{a}", "A1").replace("{{b}}", "22") + chance.choice(["", "!", " 😊"])
        asked = chance.choice([str, str.lower, str.upper])(asked)
        if found := match(asked, entry):
            matched += 1
            assert found.filled()
            assert entry_key(entry) in search_keys("en", entry.target, asked), (text, asked)
    assert matched > 1500


def test_the_likest_entry_wins_and_a_template_comes_last(memory):
    texts = ["May", "may", "Order 7", "Order {id}", "Order {id} of 2"]
    memory.remember_all(Entry("en", "de", text, f"{n} {text}") for n, text in enumerate(texts))
    asked = ["May!", "may", "order 7", "Order 8", "Order 1 of 2"]
    assert [memory.lookup("en", "de", text)[0] for text in asked] == list("01234")


def test_regions_have_their_own_entries_and_fall_back_to_the_language(memory):
    def found(text):
        return [memory.lookup("en-US", to, text) for to in ("pt-BR", "PT_pt", "pt")]

    memory.remember("en", "pt-BR", "Screen", "Tela")
    assert found("Screen") == ["Tela", None, "Tela"]
    memory.remember("en", "pt-PT", "Screen", "Ecrã")
    memory.remember("en", "pt", "Screen", "Monitor")
    memory.remember("en", "pt", "Cable", "Cabo")
    assert found("Screen") == ["Tela", "Ecrã", "Monitor"]
    assert found("Cable") == ["Cabo"] * 3
    assert [len(memory.entries("en", to)) for to in ("pt", "pt-PT")] == [4, 3]
    assert memory.forget("en", "pt-PT", "Screen") == 1
    assert found("Screen") == ["Tela", "Monitor", "Monitor"]
    assert memory.forget("en", "pt", None) == 3


def test_chinese_regions_fall_back_in_their_own_vocabulary(memory):
    memory.remember("en", "zh-CN", "Software", "软件")
    memory.remember("en", "zh", "Taxi", "出租车")
    memory.remember("en", "zh-HK", "Taxi", "的士")
    memory.remember("en", "zh-TW", "Taxi", "計程車")
    targets = ("zh-TW", "zh-HK", "zh-Hant", "zh")
    assert [memory.lookup("en", to, "Software") for to in targets] == [
        "軟體",
        "軟件",
        "軟件",
        "软件",
    ]
    assert [memory.lookup("en", to, "Taxi") for to in targets[:2]] == ["計程車", "的士"]


def test_a_default_glossary_keeps_to_its_region_and_a_named_one_always_applies(memory):
    def wording(to, glossary=None):
        return [term.translation for term in memory.terms("en", to, glossary).find("screen cable")]

    memory.create_glossary("all", [Entry("en", "pt", "cable", "cabo")], default=True)
    memory.create_glossary("br", [Entry("en", "pt-BR", "screen", "tela")], default=True)
    assert wording("pt-BR") == wording("pt") == wording("pt-PT", "br") == ["tela", "cabo"]
    assert wording("pt-PT") == ["cabo"]


@pytest.mark.parametrize("suffix", ["csv", "tmx", "tbx", "xlsx"])
def test_regions_survive_a_file(tmp_path, suffix):
    entries = [Entry("en", "pt-BR", "Screen", "Tela"), Entry("en", "pt-PT", "Screen", "Ecrã")]
    write_file(path := tmp_path / f"memory.{suffix}", entries)
    assert read_file(path).entries == entries
    assert read_file(path, target="pt-pt").entries == entries[1:]


def test_a_heading_or_a_flag_gives_the_region(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "English,Portuguese (Brazil),pt_PT\nBus,Ônibus,Autocarro", "utf-8"
    )
    assert read_file(path, "en", "pt-BR").entries == [Entry("en", "pt-BR", "Bus", "Ônibus")]
    path.write_text("en,pt\nBus,Autocarro")
    assert read_file(path, "en", "pt-PT").entries == [Entry("en", "pt-PT", "Bus", "Autocarro")]


def test_near_matches_have_scores_follow_changes_and_are_not_applied(memory):
    memory.remember("en", "pt", "Your order has shipped.", "Seu pedido foi enviado.")
    memory.remember("en", "pt", "We are closed today.", "Estamos fechados hoje.")
    asked = "Your order has not shipped."
    assert [(near.score, near.text) for near in memory.near("en", "pt", asked)] == [
        (84, "Your order has shipped.")
    ]
    assert memory.lookup("en", "pt", asked) is None
    memory.remember("en", "pt-PT", "your order has not shipped", "Ainda não.", "ann")
    assert [near.score for near in memory.near("en", "pt-BR", asked, "ann")] == [100, 84]
    assert [near.score for near in memory.near("en", "pt-BR", asked, "bob")] == [84]
    with pytest.raises(LimitError, match="1 to 10"):
        memory.near("en", "pt", asked, limit=11)


@pytest.mark.parametrize("version", ["0002", "0003"])
def test_an_earlier_database_keeps_every_entry_and_gains_loose_matching(settings, version):
    settings.home.mkdir()
    with closing(sqlite3.connect(settings.home / "quickturn.db")) as database, database:
        database.executescript((HOMES / version / "quickturn.sql").read_text("utf-8"))
        stored = database.execute("SELECT source, target, text, translation, owner FROM memory")
        stored = stored.fetchall()
    with closing(Memory(settings)) as memory:
        for source, target, text, translation, owner in stored:
            assert memory.lookup(source, target, text, owner) == translation
        assert memory.lookup("en", "pt-PT", "GOOD MORNING!") == "BOM DIA A TODOS!"
        assert not memory.glossary("shop").case_sensitive
        assert memory.terms("en", "pt-BR", "shop").find("Parcel")[0].translation == "Embrulho"
        if version == "0003":
            assert memory.lookup("en", "pt", "Order 7 is late") == "O pedido 7 atrasou"
        # What was stored for pt-BR is under pt, and is still reached by the tag that stored it.
        assert memory.entries("en", "pt-BR") == memory.entries("en", "pt") != []
        assert memory.glossary_entries("shop", pair=("en", "pt-BR"))[0].text == "parcel"
        assert memory.forget("en", "pt-BR", "Good morning") == 1
        assert memory.lookup("en", "pt-BR", "Good morning") is None
        memory.remember("en", "pt-BR", "Good morning", "Bom dia")
        assert memory.forget("en", "pt", "Good morning") == 1
        assert memory.lookup("en", "pt", "Good morning") is None


@pytest.mark.slow
def test_postgresql_is_upgraded_with_its_entries(settings, postgres, monkeypatch):
    settings = Settings(home=settings.home, database_url=postgres.new_database())
    entry = Entry("en", "pt", "Sold out", "Esgotado")
    with monkeypatch.context() as earlier:
        earlier.setattr("quickturn.runtime.store.database.VERSION", "0003")
        with closing(open_database(settings)) as database, database.writing() as connection:
            row = {"digest": digest(*entry[:3]), "owner": "", **entry._asdict()}
            connection.execute(schema.memory.insert(), row)
    with closing(Memory(settings)) as memory:
        assert (memory.entries(), memory.lookup("en", "pt", "SOLD OUT")) == ([entry], "ESGOTADO")
