"""Checks that a translation denies what its source denies, and nothing else."""

import re
from functools import cache
from typing import NamedTuple

from quickturn.text.languages import base_code, is_spaced


class _Negations(NamedTuple):
    """Patterns for one language's negative words."""

    basic: str  # the word that denies a verb: each one denies something else
    other: str = ""  # "never" and "nobody", which may only repeat that word
    implied: str = ""  # words that may stand for a negation, as "without" and "unable" do
    idioms: str = ""  # phrases with a negative word that deny nothing


_LANGUAGES = {
    "en": _Negations(
        r"not|cannot|\w+n['’]t",
        "no|never|nobody|nothing|none|neither|nor|nowhere",
        r"without|hardly|barely|unless|nope|dont|cant|wont|\w+less|non\S*|\w+-free|fail\w*|lack\w*"
        r"|miss(?:ing|ed)|refus\w+|den(?:y|ie[sd])|out of|yet to"
        r"|un(?!der|til|i|cle)\w{3,}"
        r"|i(?:n(?:abil|ac|ad|appr|comp|corr|eli|eff|suff|val|vis)|mposs|lleg|rre)\w+"
        r"|dis(?:a[bgp]|l|sat)\w+",
        r"not (?:only|just|at all$|to mention)|(?:whether )?or not|no (?:matter|doubt|problems?"
        r"|worries|(?:later|more|less|fewer) than)|no\.? ?[\d_#\0]+"
        r"|, \w+n['’]t \w+\?|why not|can['’]t wait|nothing but",
    ),
    "pt": _Negations(
        "não",
        "nunca|jamais|ninguém|nenhuma?",
        r"nao|n|nada|nem|sem|tampouco|falta\w*|evit\w+|recus\w+|neg[aou]\w?|deix\w+ de|fora d\w+"
        r"|mal|menos que"
        r"|i(?:n(?:capa|dis|út|vá|val|corr|ac|ad|ex|suf|comp|fel|just|sat)|mposs|leg|rr)\w+"
        r"|des(?:conhec|neces|agrad|content)\w+",
        r"não (?:só|apenas|somente|obstante|importa)|pois não|ou não|, não (?:é|foi)\?"
        r"|não (?:há|tem) (?:de quê|problema)|por que não|não vejo a hora",
    ),
    "es": _Negations(
        "no",
        "nunca|jamás|nadie|ningún|ningun[oa]|tampoco",
        r"nada|ni|sin|falta\w*|evit\w+|neg[aó]\w?|dej\w+ de|fuera de|menos que|desconoc\w+"
        r"|i(?:n(?:capa|dis|út|vá|corr|ac|ad|ex|suf|comp|nec)|mpos|leg|rr)\w+",
        r"no (?:s[oó]lo|obstante|importa|hay (?:de qué|problema))|o no|¿no\?",
    ),
    "fr": _Negations(
        "pas",
        "jamais|aucune?|rien",
        r"ne|n(?=['’])|non|ni|sans|nul\w*|personne|guère|manqu\w+|évit\w+|refus\w+|ignor\w+|hors"
        r"|i(?:n(?:capa|dis|ut|val|corr|ac|ad|ex|suf|comp|conn)|mposs|llé|rr)\w+",
        r"pas (?:seulement|de (?:problème|souci|quoi))|(?:un|le|les|premiers?|ce|ou) pas|de rien"
        r"|n['’]est-ce pas|si jamais|pourquoi pas",
    ),
    "de": _Negations(
        "nicht",
        "kein(?:e[mnrs]?|s|esfalls|erlei)?|nie|niemals|niemand(?:e[mn])?|nichts|weder",
        r"nein|ohne|kaum|nirgend\w+|fehl\w+|\w+los\w{0,2}|\w+frei\w{0,2}|außer\w*|(?:ver)?weiger\w+"
        r"|un(?!ser|ter|d\b|s\b)\w{3,}|nicht\w+",
        r"nicht (?:nur|wahr)|oder nicht|kein(?:e)? (?:problem|sorge|ursache)|warum nicht",
    ),
    "it": _Negations(
        "non",
        "nessun[oa]?",
        r"no|mai|niente|nulla|né|neanche|nemmeno|senza|manca\w*|evit\w+|imposs\w+|in(?:ut|cap|dis)\w+",
        r"non (?:solo|appena|c['’]è problema)|nessun problema",
    ),
    "nl": _Negations(
        "niet",
        "geen|nooit|niemand|niets",
        r"nee|niks|noch|nergens|zonder|\w+loos|\w+loze|on(?!ze|der|t)\w{3,}",
        "niet alleen|of niet|geen (?:probleem|dank|zorgen)",
    ),
    "ro": _Negations(r"nu|n(?=-)", "niciodată|nimeni|nimic|nici(?:un|o)", r"nici|fără|ne\w{4,}"),
    "ca": _Negations("no", "ningú", r"mai|res|cap|ni|tampoc|sense|imposs\w+"),
    "sv": _Negations("inte|ej", "aldrig|ingen(?:ting)?|inget|inga", r"nej|utan|varken|o\w{5,}"),
    "da": _Negations("ikke", "aldrig|ingen(?:ting)?|intet", r"nej|uden|hverken|u\w{5,}"),
    "nb": _Negations("ikke", "aldri|ingen(?:ting)?|intet", r"nei|uten|verken|u\w{5,}"),
    "pl": _Negations("nie", "nigdy|nikt", r"nic|żad\w+|bez|brak\w*|ani|nie\w{3,}"),
    "ru": _Negations("не", "никогда|никто|нельзя", r"нет|без|ни\w*|не\w{3,}|отсутств\w+"),
    "uk": _Negations("не", "ніколи|ніхто", r"без|ні\w*|не\w{2,}|жод\w+|відсутн\w+"),
    "id": _Negations("tidak|bukan|jangan|belum", "", "tak|tanpa|gak|nggak|tiada|kurang"),
    "vi": _Negations("không(?! ?\\?)|đừng|chưa(?! ?\\?)", "", "chẳng|chả|không|chưa|vô|thiếu"),
    "zh": _Negations(
        "[不没沒勿]|未(?![来來])|[无無]法|(?<![特区區分个個类類级級性告识識差辨派])[别別](?![人的墅])",
        "",
        "[无無非否别別莫缺拒免难難]|禁止",
        # A question that offers both answers, and words in which the character denies nothing.
        r"(\w)[不没沒]\1|[对對]不起|不好意思|不小心|不客[气氣]|不用[谢謝]|差不多|了不起|要不(?![了到])"
        r"|[没沒](?:[问問][题題]|[关關][系係]|事|[错錯]|有?[？?])|[淹沉埋出吞][没沒]"
        r"|不(?:[错錯过過仅僅但断斷少久论論然如幸良妨止]|同(?!意)|管(?!用)|得[不了]|锈钢|鏽鋼)",
    ),
}
# "No, ..." answers a question, and "..., no" insists. Neither denies a verb of its own.
_ANSWER_CHARACTERS = 9
_ALONE = re.compile(r"\s*(?:[,.!?，。！？]|$)")


class _Patterns(NamedTuple):
    explicit: re.Pattern[str]
    any: re.Pattern[str]


@cache
def _patterns(language: str) -> _Patterns | None:
    words = _LANGUAGES.get(base_code(language))
    if not words:
        return None
    edge = r"\b" if is_spaced(language) else ""
    idioms, other, implied = (each or "(?!)" for each in (words.idioms, words.other, words.implied))
    end = r"(?!\w)" if edge else ""
    explicit = rf"(?:{idioms}){end}|{edge}(?:(?P<basic>{words.basic})|(?P<other>{other})){end}"
    if edge:
        explicit = rf"(?:\b|(?=[,¿]))(?:{explicit})"
    return _Patterns(
        re.compile(explicit), re.compile(rf"{edge}(?:{words.basic}|{other}|{implied}){edge}")
    )


def keeps_negation(source: str, output: str, pair: tuple[str, str]) -> bool:
    """Whether no negation was lost or added. True for a language whose negations are not known."""
    source_patterns = _patterns(pair[0])
    output_patterns = _patterns(pair[1])
    if not source_patterns or not output_patterns:
        return True
    source = source.lower()
    output = output.lower()
    if denials := _count_denials(source, source_patterns):
        return len(output_patterns.any.findall(output)) >= denials
    return not _count_denials(output, output_patterns) or bool(source_patterns.any.search(source))


def _count_denials(text: str, patterns: _Patterns) -> int:
    """Return the fewest negative words that a faithful translation of the text can have."""
    found = [match for match in patterns.explicit.finditer(text) if match.lastgroup]
    verbs = [match for match in found if match["basic"] and not _ALONE.match(text, match.end())]
    if len(verbs) > 1 and not verbs[0].start() and verbs[1].start() <= _ANSWER_CHARACTERS:
        del verbs[0]  # an answer that lacks its comma: "não eu não quero"
    return len(verbs) or min(len(found), 1)
