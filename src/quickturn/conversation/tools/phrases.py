"""What the assistant says about tools without the model: stock phrases, and questions."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from typing import Any

from quickturn.conversation.tools.arguments import ToolParameter, describe_arguments, parameters_of
from quickturn.conversation.tools.dates import spoken_date
from quickturn.conversation.tools.times import spoken_time
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    SLOT,
    content_words,
    name_words,
    words,
)
from quickturn.text.languages import base_code
from quickturn.text.scripts import HAN_CHARACTER, KANA_CHARACTER
from quickturn.text.sentences import SENTENCE_MARKS, is_question, split_sentences

MAX_LISTED_CHOICES = 4
MAX_ABBREVIATION_LETTERS = 3
MIN_SPELLED_DIGITS = 5
_PLACES = {"first": 0, "former": 0, "second": 1, "third": 2, "fourth": 3, "last": -1, "latter": -1}
# A description such as "Blocks the card" or "Use this when" does not fit "Do you want me to".
_NOT_IMPERATIVE = re.compile(r"\w+[^s]s\b|(?:Use|Call|Called|This) ")


@dataclass(frozen=True)
class EndingPhrases:
    """The wording of the `transfer` or the `hang_up` tool."""

    description: str
    words: str  # the assistant's last
    examples: tuple[str, ...]  # how callers ask for it


@dataclass(frozen=True)
class StockPhrases:
    """The stock phrases of one language."""

    apology: str  # for a tool that failed
    confirm: str  # asks about an action, which goes in the braces
    declined: str  # answers a no to that
    fallback: str  # for a question that the documents do not answer
    not_caught: str  # comes before a question that is asked again
    yes_or_no: str
    what_to_change: str  # answers a no to a read-back
    invalid: str  # for a value that the tool's schema refuses
    not_done: str
    nothing_more: str  # in place of a claim to have changed what an action has done
    cannot: str  # in place of a promise that no tool could keep
    no_hurry: str
    rest_of_code: str
    spell_name: str
    which: str  # asks for an argument, which goes in the braces
    either: str  # joins its choices
    no_and_yes: tuple[str, str]  # a switch, as it is read back
    transfer: EndingPhrases
    hang_up: EndingPhrases


_PHRASES = {
    "en": StockPhrases(
        apology="Sorry, I can't do that right now. Please try again in a moment.",
        confirm="Do you want me to {}?",
        declined="All right, I won't.",
        fallback="Sorry, I don't have that information.",
        not_caught="Sorry, I didn't catch that.",
        yes_or_no="Sorry, is that a yes or a no?",
        what_to_change="What should I change?",
        invalid="Sorry, that isn't valid.",
        not_done="That isn't done yet.",
        nothing_more="I haven't changed anything.",
        cannot="Sorry, I can't help with that. Could you put it another way?",
        no_hurry="Take your time.",
        rest_of_code="And the rest?",
        spell_name="Could you say the name again, and spell it?",
        which="Which {}?",
        either=" or ",
        no_and_yes=("no", "yes"),
        transfer=EndingPhrases(
            description="Put the caller through to a person.",
            words="One moment, I'm putting you through.",
            examples=(
                "Talk to a person", "Speak to a real person", "Speak to a human",
                "Talk to a human being", "Talk to an agent", "Speak with a live agent",
                "Speak to someone", "Talk to somebody", "Speak to a representative",
                "Get me a human", "Transfer me to an agent", "Connect me to an operator",
                "Put me through to someone", "Speak to a manager", "Talk to customer service",
                "Operator", "Representative", "Agent",
            ),
        ),
        hang_up=EndingPhrases(
            description="End the call.",
            words="Thank you for calling. Goodbye.",
            examples=(
                "Goodbye", "Bye", "Bye bye", "Good bye", "That's all", "That's all for today",
                "That's everything", "Nothing else", "Hang up", "End the call",
            ),
        ),
    ),
    "zh": StockPhrases(
        apology="抱歉，现在办不了，请稍后再试。",
        confirm="您是要{}吗？",
        declined="好的，那就不办了。",
        fallback="抱歉，我没有这方面的信息。",
        not_caught="抱歉，我没听清。",
        yes_or_no="抱歉，请问是还是不是？",
        what_to_change="需要改什么？",
        invalid="抱歉，这个不符合要求。",
        not_done="这个还没有办理。",
        nothing_more="我没有做任何更改。",
        cannot="抱歉，这个我办不了。您能换个说法吗？",
        no_hurry="不着急。",
        rest_of_code="后面的呢？",
        spell_name="请再说一遍名字，好吗？",
        which="请问{}是什么？",
        either="还是",
        no_and_yes=("否", "是"),
        transfer=EndingPhrases(
            description="转接人工客服",
            words="请稍等，正在为您转接。",
            examples=("转人工", "人工客服", "人工服务", "我要找真人", "帮我转接客服"),
        ),
        hang_up=EndingPhrases(
            description="结束通话",
            words="感谢来电，再见。",
            examples=("再见", "拜拜", "没有别的事了", "就这些", "挂断电话"),
        ),
    ),
    "de": StockPhrases(
        apology="Das geht gerade leider nicht. Bitte versuchen Sie es gleich noch einmal.",
        confirm="Bitte bestätigen Sie: {}?",
        declined="In Ordnung, dann nicht.",
        fallback="Dazu habe ich leider keine Informationen.",
        not_caught="Das habe ich leider nicht verstanden.",
        yes_or_no="Heißt das ja oder nein?",
        what_to_change="Was soll ich ändern?",
        invalid="Das ist leider nicht gültig.",
        not_done="Das ist noch nicht erledigt.",
        nothing_more="Ich habe nichts geändert.",
        cannot="Das kann ich leider nicht erledigen. Können Sie es anders sagen?",
        no_hurry="Lassen Sie sich Zeit.",
        rest_of_code="Und der Rest?",
        spell_name="Können Sie den Namen bitte buchstabieren?",
        which="Bitte nennen Sie: {}?",
        either=" oder ",
        no_and_yes=("nein", "ja"),
        transfer=EndingPhrases(
            description="Mit einem Mitarbeiter verbinden",
            words="Einen Moment, ich verbinde Sie.",
            examples=("Ich möchte mit einem Menschen sprechen", "Mitarbeiter"),
        ),
        hang_up=EndingPhrases(
            description="Das Gespräch beenden",
            words="Danke für Ihren Anruf. Auf Wiederhören.",
            examples=("Auf Wiederhören", "Auf Wiedersehen", "Tschüss", "Das ist alles"),
        ),
    ),
    "es": StockPhrases(
        apology="Lo siento, ahora no puedo hacerlo. Inténtelo de nuevo en un momento.",
        confirm="¿Confirma: {}?",
        declined="De acuerdo, no lo haré.",
        fallback="Lo siento, no tengo esa información.",
        not_caught="Perdone, no le he entendido.",
        yes_or_no="Perdone, ¿es un sí o un no?",
        what_to_change="¿Qué debo cambiar?",
        invalid="Lo siento, eso no es válido.",
        not_done="Eso aún no está hecho.",
        nothing_more="No he cambiado nada.",
        cannot="Lo siento, eso no puedo hacerlo. ¿Puede decirlo de otra forma?",
        no_hurry="Tómese su tiempo.",
        rest_of_code="¿Y el resto?",
        spell_name="¿Puede deletrear el nombre?",
        which="¿Puede indicarme: {}?",
        either=" o ",
        no_and_yes=("no", "sí"),
        transfer=EndingPhrases(
            description="Pasar con una persona",
            words="Un momento, le paso con una persona.",
            examples=("Quiero hablar con una persona", "Hablar con un agente", "Operador"),
        ),
        hang_up=EndingPhrases(
            description="Terminar la llamada",
            words="Gracias por llamar. Adiós.",
            examples=("Adiós", "Hasta luego", "Eso es todo"),
        ),
    ),
    "fr": StockPhrases(
        apology="Désolé, ce n'est pas possible pour le moment. Réessayez dans un instant.",
        confirm="Vous confirmez : {} ?",
        declined="D'accord, je n'en fais rien.",
        fallback="Désolé, je n'ai pas cette information.",
        not_caught="Désolé, je n'ai pas compris.",
        yes_or_no="Pardon, est-ce oui ou non ?",
        what_to_change="Que dois-je changer ?",
        invalid="Désolé, ce n'est pas valable.",
        not_done="Ce n'est pas encore fait.",
        nothing_more="Je n'ai rien changé.",
        cannot="Désolé, je ne peux pas faire cela. Pouvez-vous reformuler ?",
        no_hurry="Prenez votre temps.",
        rest_of_code="Et la suite ?",
        spell_name="Pouvez-vous épeler le nom ?",
        which="Pouvez-vous préciser : {} ?",
        either=" ou ",
        no_and_yes=("non", "oui"),
        transfer=EndingPhrases(
            description="Parler à un conseiller",
            words="Un instant, je vous passe quelqu'un.",
            examples=("Je veux parler à quelqu'un", "Un conseiller"),
        ),
        hang_up=EndingPhrases(
            description="Terminer l'appel",
            words="Merci de votre appel. Au revoir.",
            examples=("Au revoir", "C'est tout"),
        ),
    ),
}  # fmt: skip


def phrases_for(language: str | None) -> StockPhrases:
    """Return a language's stock phrases, or the English ones."""
    return _PHRASES.get(base_code(language or "en"), _PHRASES["en"])


def question_for(parameter: ToolParameter, phrases: StockPhrases) -> str:
    """Return the question that asks for an argument. Its description may be that question."""
    description = parameter.description.strip()
    if is_question(description):
        return description
    if HAN_CHARACTER.search(description) or KANA_CHARACTER.search(description):
        subject = _first_sentence(description)  # the parameter's name is in another language
    elif parameter.part_of and not content_words(name_words(parameter.part_of)):  # "when"
        subject = parameter.kind
    else:
        subject = name_words(parameter.name)
    if 0 < len(parameter.choices) <= MAX_LISTED_CHOICES:
        # An abbreviation keeps its capitals, by which a voice spells it out.
        pairs = zip(map(str, parameter.choices), parameter.choice_names, strict=True)
        names = [
            each if each.isupper() and len(each) <= MAX_ABBREVIATION_LETTERS else name
            for each, name in pairs
        ]
        subject += ", " + phrases.either.join(names)
    return phrases.which.format(subject)


def as_choice(answer: str, parameter: ToolParameter, question: str) -> str:
    """Return the choice that an answer such as "the second one" stands for, or else the answer."""
    said = content_words(answer)
    if len(said) != 1 or said[0] not in _PLACES or "the" not in words(answer):
        return answer
    names = parameter.choice_names
    if said[0] in " ".join(names).split():  # such as "first class"
        return answer
    question = question.lower()
    listed = sorted((name for name in names if name in question), key=question.find)
    place = _PLACES[said[0]]
    return listed[place] if listed and place < len(listed) else answer


def spoken(
    tool: Tool, values: Mapping[str, Any], today: date, language: str | None
) -> dict[str, Any]:
    """Return a tool's values as they are read back: dates and times in words, codes by digit."""
    said = dict(values)
    for parameter in parameters_of(tool):
        name = parameter.name
        value = str(values.get(name))
        with suppress(ValueError):  # it is missing, or a model has written it in another form
            if parameter.kind == "date":
                said[name] = spoken_date(date.fromisoformat(value), today, language)
            elif parameter.kind == "time":
                said[name] = spoken_time(time.fromisoformat(value), language)
        if isinstance(values.get(name), bool):
            said[name] = phrases_for(language).no_and_yes[values[name]]
        if parameter.kind == "code" and value.isdecimal() and len(value) >= MIN_SPELLED_DIGITS:
            groups = re.findall(r"\d{4}$|\d{1,3}", value)
            said[name] = ", ".join(" ".join(group) for group in groups)
        if parameter.part_of and name in said:
            said[parameter.part_of] = f"{said.get(parameter.part_of, '')} {said.pop(name)}".strip()
    return said


def confirmation(tool: Tool, arguments: Mapping[str, Any], phrases: StockPhrases) -> str:
    """Return the question to ask before an action.

    The stock one names every argument, so that a yes is a yes to them.
    """
    if isinstance(tool.confirm, str):
        return SLOT.sub(lambda slot: str(arguments.get(slot[1], "")), tool.confirm)
    return stock_confirmation(tool, arguments, phrases)


def stock_confirmation(tool: Tool, arguments: Mapping[str, Any], phrases: StockPhrases) -> str:
    """Return "Do you want me to ...?" for an action."""
    action = _first_sentence(tool.spec.description)
    if not action or _NOT_IMPERATIVE.match(action):
        action = name_words(tool.name)
    action = action[0].lower() + action[1:]
    action = re.sub(r"\b(?:the|a) (?:caller|user|customer)'s\b", "your", action)
    action = re.sub(r"\bthe (?:caller|user|customer)\b", "you", action)
    if arguments:
        action += f", {describe_arguments(arguments)}"
    return phrases.confirm.format(action)


def was_asked(question: str, played: str) -> bool:
    """Whether the played part of a reply ends with a question, or with at least its first half.

    The history holds only what was played, and callers answer before a question's end.
    """
    played = played.strip()
    start = played.rfind(question[: (len(question) + 1) // 2].rstrip())
    return start >= 0 and question.startswith(played[start:])


def _first_sentence(text: str) -> str:
    """The first sentence of the first line, without its closing mark."""
    sentences = split_sentences(text.strip().partition("\n")[0])
    return sentences[0].rstrip(SENTENCE_MARKS) if sentences else ""
