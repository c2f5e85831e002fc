"""Phrases."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from quickturn.conversation.tools.arguments import Parameter, spelled
from quickturn.conversation.tools.matching import asks_for
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    HAN,
    SLOT,
    attempts,
    content,
    name_words,
    negates,
    words,
)
from quickturn.text.languages import base_code


@dataclass(frozen=True)
class StockPhrases:
    apology: str
    confirm: str
    declined: str
    which: str
    either: str
    transferring: str
    goodbye: str
    transfer: tuple[str, ...]  # its description, and then how callers ask for it
    hang_up: tuple[str, ...]


def _list(text: str) -> tuple[str, ...]:
    return tuple(text.split("|"))


_PHRASES = {
    "en": StockPhrases(
        "Sorry, I can't do that right now. Please try again in a moment.",
        "Do you want me to {}?",
        "All right, I won't.",
        "Which {}?",
        " or ",
        "One moment, I'm putting you through.",
        "Thank you for calling. Goodbye.",
        _list(
            "Put the caller through to a person.|Talk to a person|Speak to a real person"
            "|Speak to a human|Talk to a human being|Talk to an agent|Speak with a live agent"
            "|Speak to someone|Talk to somebody|Speak to a representative|Get me a human"
            "|Transfer me to an agent|Connect me to an operator|Put me through to someone"
            "|Speak to a manager|Talk to customer service|Operator|Representative|Agent"
        ),
        _list(
            "End the call.|Goodbye|Bye|Bye bye|Good bye|That's all|That's all for today"
            "|That's everything|Nothing else|Hang up|End the call"
        ),
    ),
    "zh": StockPhrases(
        "抱歉，现在办不了，请稍后再试。",
        "您是要{}吗？",
        "好的，那就不办了。",
        "请问{}是什么？",
        "还是",
        "请稍等，正在为您转接。",
        "感谢来电，再见。",
        _list("转接人工客服|转人工|人工客服|人工服务|我要找真人|帮我转接客服"),
        _list("结束通话|再见|拜拜|没有别的事了|就这些|挂断电话"),
    ),
    "de": StockPhrases(
        "Das geht gerade leider nicht. Bitte versuchen Sie es gleich noch einmal.",
        "Bitte bestätigen Sie: {}?",
        "In Ordnung, dann nicht.",
        "Bitte nennen Sie: {}?",
        " oder ",
        "Einen Moment, ich verbinde Sie.",
        "Danke für Ihren Anruf. Auf Wiederhören.",
        _list("Mit einem Mitarbeiter verbinden|Ich möchte mit einem Menschen sprechen|Mitarbeiter"),
        _list("Das Gespräch beenden|Auf Wiederhören|Auf Wiedersehen|Tschüss|Das ist alles"),
    ),
    "es": StockPhrases(
        "Lo siento, ahora no puedo hacerlo. Inténtelo de nuevo en un momento.",
        "¿Confirma: {}?",
        "De acuerdo, no lo haré.",
        "¿Puede indicarme: {}?",
        " o ",
        "Un momento, le paso con una persona.",
        "Gracias por llamar. Adiós.",
        _list("Pasar con una persona|Quiero hablar con una persona|Hablar con un agente|Operador"),
        _list("Terminar la llamada|Adiós|Hasta luego|Eso es todo"),
    ),
    "fr": StockPhrases(
        "Désolé, ce n'est pas possible pour le moment. Réessayez dans un instant.",
        "Vous confirmez : {} ?",
        "D'accord, je n'en fais rien.",
        "Pouvez-vous préciser : {} ?",
        " ou ",
        "Un instant, je vous passe quelqu'un.",
        "Merci de votre appel. Au revoir.",
        _list("Parler à un conseiller|Je veux parler à quelqu'un|Un conseiller"),
        _list("Terminer l'appel|Au revoir|C'est tout"),
    ),
}


def phrases_for(language: str | None) -> StockPhrases:
    return _PHRASES.get(base_code(language or "en"), _PHRASES["en"])


MAX_LISTED_CHOICES = 4
_PLACES = {"first": 0, "former": 0, "second": 1, "third": 2, "fourth": 3, "last": -1, "latter": -1}


def question_for(parameter: Parameter, phrases: StockPhrases) -> str:
    """A description that is a question is asked as it stands."""
    description, subject = parameter.description.strip(), name_words(parameter.name)
    if description.endswith(("?", "？")):
        return description
    if re.search(f"[{HAN}]", description):
        subject = _first_sentence(description)
    if 0 < len(parameter.choices) <= MAX_LISTED_CHOICES:
        subject += ", " + phrases.either.join(name_words(str(c)) for c in parameter.choices)
    return phrases.which.format(subject)


def as_choice(answer: str, parameter: Parameter, question: str) -> str:
    """The choice that "the second one" stands for, if the question listed them. Else the answer."""
    names, said = [name_words(str(choice)) for choice in parameter.choices], content(answer)
    listed = sorted((name for name in names if name in question.lower()), key=question.lower().find)
    place = _PLACES.get(said[0]) if len(said) == 1 and "the" in words(answer) else None
    if place is None or place >= len(listed) or not listed or said[0] in " ".join(names).split():
        return answer
    return listed[place]


def confirmation(tool: Tool, arguments: Mapping[str, Any], phrases: StockPhrases) -> str:
    """It names every argument, so that a yes is a yes to them."""
    if isinstance(tool.confirm, str):
        return SLOT.sub(lambda name: str(arguments.get(name[1], "")), tool.confirm)
    deed = _first_sentence(tool.spec.description)
    if not deed or re.match(r"\w+[^s]s\b|(?:Use|Call|Called|This) ", deed):  # no imperative
        deed = name_words(tool.name)
    deed = re.sub(r"\b(?:the|a) (?:caller|user|customer)'s\b", "your", deed[0].lower() + deed[1:])
    deed = re.sub(r"\bthe (?:caller|user|customer)\b", "you", deed)
    return phrases.confirm.format(", ".join(filter(None, [deed, spelled(arguments)])))


def doubt_about(tool: Tool, arguments: Mapping[str, Any], said: str, phrases: StockPhrases) -> str:
    """A small model that calls tools also calls them for "don't", so the caller is asked."""
    if tool.read_only:
        return ""
    standing = attempts(said)[-1]
    asked = asks_for(tool, standing, spelled(arguments)) if standing.clauses else "no"
    doubtful = asked == "no" or (asked == "maybe" and negates(said))
    return confirmation(tool, arguments, phrases) if tool.confirm or doubtful else ""


def was_asked(question: str, heard: str) -> bool:
    """The history holds only what was played, and callers answer before a question's end."""
    heard = heard.strip()
    return heard.endswith(question) or (
        question.startswith(heard) and 2 * len(heard) >= len(question)
    )


def _first_sentence(text: str) -> str:
    return re.split(r"\.(?:\s|$)|[。\n]", text.strip())[0]
