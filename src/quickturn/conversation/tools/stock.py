"""The stock phrases that go with tools, in each language that has them."""

from dataclasses import dataclass

from quickturn.text.languages import base_code


@dataclass(frozen=True)
class Phrases:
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
    "en": Phrases(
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
    "zh": Phrases(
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
    "de": Phrases(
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
    "es": Phrases(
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
    "fr": Phrases(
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


def phrases_for(language: str | None) -> Phrases:
    return _PHRASES.get(base_code(language or "en"), _PHRASES["en"])
