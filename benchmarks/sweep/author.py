"""Text from a seed. Authors who share a plan write sentences of one shape in different words.

So two interfaces get the same amount of work, and no cache can answer the second.
"""

import re
from random import Random

ORDER_ID = re.compile(r"[A-H]-\d{5}")

_WORDS = {
    "who": "the manager,our driver,my sister,the teacher,a neighbour,the doctor,your colleague,"
    "the owner,a student,the engineer,our customer,the farmer",
    "did": "bought,repaired,delivered,painted,returned,ordered,cleaned,sold,found,opened,carried",
    "kind": "small,heavy,green,cheap,broken,yellow,modern,wooden,expensive,empty,round,clean",
    "thing": "table,bicycle,window,jacket,camera,basket,mirror,engine,carpet,bottle,ladder,chair",
    "place": "station,market,hospital,river,library,airport,kitchen,garden,village,factory,bridge",
    "when": "last week,this morning,on Monday,after lunch,last night,on Friday,last summer",
    "feels": "happy,worried,surprised,tired,angry,pleased,careful,certain",
}
_SHAPES = (
    "{who} {did} a {thing} {when}.",
    "{who} {did} the {kind} {thing} near the {place}.",
    "why is the {kind} {thing} still at the {place}?",
    "{when}, {who} {did} the {thing} and then walked to the {place}.",
    "{who} was {feels} because the {kind} {thing} had not reached the {place}.",
    "please tell {who} that we {did} the {kind} {thing} {when}.",
    "although {who} {did} the {thing} {when}, nobody at the {place} knew that it was {kind}.",
)
_SPANISH = (
    "mi hermana,el profesor,nuestro vecino,la doctora,un estudiante,el dueño,su compañero",
    "compró,arregló,devolvió,encontró,limpió,vendió,pintó",
    "una mesa,la bicicleta,una ventana,el espejo,la chaqueta,una botella,la silla",
    "cerca del río,en el mercado,junto a la estación,en la cocina,detrás del hospital",
    "esta mañana,el lunes,anoche,la semana pasada,después de comer",
)


class Author:
    def __init__(self, plan: str, wording: str) -> None:
        self._plan, self._wording = Random(plan), Random(f"{plan} {wording}")

    def sentences(self, count: int) -> list[str]:
        return [self._sentence() for _ in range(count)]

    def orders(self, count: int) -> list[str]:
        """Sentences that each hold an id, which a translation must keep."""
        return [f"{s[:-1]} (order {self._order_id()}){s[-1]}" for s in self.sentences(count)]

    def spanish(self, count: int) -> list[str]:
        parts = [part.split(",") for part in _SPANISH]
        return [f"{' '.join(map(self._wording.choice, parts)).capitalize()}." for _ in range(count)]

    def terms(self, count: int) -> list[str]:
        numbers = self._wording.sample(range(10**9), count)
        return [f"{self._word('kind')} {self._word('thing')} {number}" for number in numbers]

    def _sentence(self) -> str:
        text = self._plan.choice(_SHAPES).format_map({kind: self._word(kind) for kind in _WORDS})
        return text[0].upper() + text[1:]

    def _word(self, kind: str) -> str:
        return self._wording.choice(_WORDS[kind].split(","))

    def _order_id(self) -> str:
        return f"{self._wording.choice('ABCDEFGH')}-{self._wording.randrange(10_000, 100_000)}"


def words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]{3,}", text.lower())


def _share_kept(original: str, text: str) -> float:
    """The share of the original's words that the text has."""
    wanted, found = words(original), set(words(text))
    return sum(word in found for word in wanted) / len(wanted)


def is_transcript(original: str, text: str) -> bool:
    return _share_kept(original, text) > 0.7


def is_translation(original: str, text: str) -> bool:
    """It has every id and about as many words, and most of them are new."""
    kept_ids = set(ORDER_ID.findall(original)) <= set(ORDER_ID.findall(text))
    long_enough = len(words(text)) > len(words(original)) / 2
    return kept_ids and long_enough and _share_kept(text, original) < 0.5
