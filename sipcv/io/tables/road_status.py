"""The status of a road, from the words of a field report. Only a listed phrase is an opening."""

from enum import StrEnum
from functools import lru_cache

from sipcv.io.tables.columns import split_words


class RoadStatus(StrEnum):
    """The members are in order of increasing restriction."""

    NO_WATER = "no water"  # Not an opening: a dry road may be damaged.
    OPEN = "open"
    SUSPECTED_FLOOD = "suspected flood"  # A model's score.
    UNCERTAIN = "uncertain"
    FLOODED = "flooded"
    CLOSED = "closed"  # For a cause that an image of water cannot rule out.


def _to_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# English, then Spanish and Portuguese, French and German, without accents.
_OPEN_WORDS = _to_set(
    "open opened reopened passable clear cleared drivable driveable accessible trafficable "
    "abierto abierta reabierto reabierta transitable aberto aberta liberado liberada transitavel "
    "ouvert ouverte rouvert rouverte praticable offen geoffnet frei befahrbar passierbar"
)
_CLOSURE_WORDS = _to_set(
    "closed closure close shut blocked blockage impassable impassible unpassable inaccessible cut obstructed "
    "cerrado cerrada cortado cortada bloqueado bloqueada intransitable fechado fechada interditado interditada "
    "intransitavel ferme fermee coupe coupee barree bloque bloquee impraticable gesperrt unpassierbar blockiert"
)
_WATER_WORDS = _to_set(
    "flooded flood flooding floodwater underwater submerged inundated "
    "inundado inundada anegado anegada alagado alagada inonde inondee uberflutet uberschwemmt hochwasser"
)
_DAMAGE_WORDS = _to_set(
    "collapsed collapse destroyed damaged damage washed washout swept landslide mudslide debris sinkhole "
    "derrumbe derrumbado destruido destruida colapsado deslizamento effondre detruit eingesturzt zerstort erdrutsch"
)
_NEGATIONS = _to_set("not no non never t nao pas nicht")  # "t" ends "isn't".
_QUALIFIERS = _to_set("? partly partially partial maybe possibly unconfirmed parcialmente partiellement teilweise")
_FILLER_WORDS = _to_set("road street bridge is isn now again fully to all traffic vehicles re")
_SYNONYMS = {"under water": "flooded", "high water": "flooded", "no access": "closed", "bridge out": "collapsed"}
_NO_WATER_PHRASES = ("dry", "no water", "no flood", "no flooding", "not flooded", "no longer flooded")

STATUSES_BY_FLAG = {
    "passable": (RoadStatus.OPEN, RoadStatus.CLOSED),
    "open": (RoadStatus.OPEN, RoadStatus.CLOSED),
    "closed": (RoadStatus.CLOSED, RoadStatus.OPEN),
    "blocked": (RoadStatus.CLOSED, RoadStatus.OPEN),
    "impassable": (RoadStatus.CLOSED, RoadStatus.OPEN),
    "flooded": (RoadStatus.FLOODED, RoadStatus.NO_WATER),
}
"""The meanings of yes and of no in a column with this heading."""

_YES_WORDS = _to_set("yes y true 1 si sim oui ja")
_NO_WORDS = _to_set("no n false 0 nao non nein")


@lru_cache(maxsize=1024)
def parse_status(text: str) -> RoadStatus:
    """Return the status that ``text`` states. Anything unrecognised, qualified or contradictory is uncertain."""
    phrase = " ".join(split_words(text))
    for original, replacement in _SYNONYMS.items():
        phrase = phrase.replace(original, replacement)
    words = [word for word in phrase.split() if word not in _FILLER_WORDS]
    if words and _OPEN_WORDS.issuperset(words):
        return RoadStatus.OPEN
    if " ".join(words) in _NO_WATER_PHRASES:
        return RoadStatus.NO_WATER

    # A negation applies to the next word, or to the one after "longer" or "yet".
    words = [word for word in words if word not in ("longer", "yet")]
    pairs = list(zip(["", *words], words, strict=False))
    negated = {word for previous, word in pairs if previous in _NEGATIONS}
    asserted = {word for previous, word in pairs if previous not in _NEGATIONS}
    if asserted & (_QUALIFIERS | _OPEN_WORDS):
        return RoadStatus.UNCERTAIN
    if asserted & _DAMAGE_WORDS:
        return RoadStatus.CLOSED
    if asserted & _WATER_WORDS:
        return RoadStatus.FLOODED
    return RoadStatus.CLOSED if asserted & _CLOSURE_WORDS or negated & _OPEN_WORDS else RoadStatus.UNCERTAIN


def parse_flag(heading: str, text: str) -> RoadStatus:
    """Return the status for a cell of a column in `STATUSES_BY_FLAG`."""
    if_yes, if_no = STATUSES_BY_FLAG[heading]
    word = text.casefold().removesuffix(".0")
    if word in _YES_WORDS:
        return if_yes
    return if_no if word in _NO_WORDS else parse_status(text)


def mentions_damage(text: str) -> bool:
    return not _DAMAGE_WORDS.isdisjoint(split_words(text))
