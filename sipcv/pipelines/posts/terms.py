"""Search for lists of terms in text, ignoring case and accents."""

import re
import unicodedata
from collections.abc import Sequence

# A * is a wildcard for the rest of the word, which matches hashtags and German compounds. A leading - excludes a term.
FLOOD_TERMS = """
    *flood*, inundat*, deluge*, submerged, waterlogg*, high water, storm surge, -floodlight*, -floodlit
    *hochwasser*, *überschwemm*, *ueberschwemm*, *überflut*, *ueberflut*, *flut, *fluten, flut*, *deichbruch*
    *dammbruch*, *sturzflut*, *sturmflut*, land unter, -flutlicht*, -flute, -flutes, -fluted, -flutter*, -flutist*
    *inundaci*, inundad*, inundan, inunda, riada*, crecida*, anegad*, desbordamiento*, desbordad*
"""


class TermMatcher:
    """Searches text for terms. Each item of ``term_lists`` has the syntax of `FLOOD_TERMS`."""

    def __init__(self, term_lists: Sequence[str]) -> None:
        terms = [term.strip() for term in re.split("[,\n]", normalise_text("\n".join(term_lists)))]
        terms = [term for term in terms if term.strip("-*")]
        self._include_pattern = _compile_terms([term for term in terms if not term.startswith("-")])
        self._exclude_pattern = _compile_terms([term[1:] for term in terms if term.startswith("-")])

    def has_match(self, text: str) -> bool:
        remaining_text = self._exclude_pattern.sub(" ", normalise_text(text))
        return self._include_pattern.search(remaining_text) is not None


class FloodTermMatcher(TermMatcher):
    """Searches text for `FLOOD_TERMS` and ``extra_terms``."""

    def __init__(self, extra_terms: Sequence[str] = ()) -> None:
        super().__init__([FLOOD_TERMS, *extra_terms])


def normalise_text(text: str) -> str:
    """Case-fold, remove accents, and replace underscores with spaces."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return re.sub("[\u0300-\u036f]", "", decomposed).replace("_", " ")


def _compile_terms(terms: list[str]) -> re.Pattern[str]:
    """Return a pattern that matches any term. Except at a wildcard, no letter may be adjacent to the match."""
    alternatives = ["(?!)"]  # It never matches, unlike an empty pattern.
    word_start_alternatives = ["(?!)"]
    for term in terms:
        suffix = "" if term.endswith("*") else r"(?![^\W\d])"
        target = alternatives if term.startswith("*") else word_start_alternatives
        target.append(re.escape(term.strip("*")) + suffix)
    # One shared lookbehind is several times faster than one per term.
    alternatives.append(rf"(?<![^\W\d])(?:{'|'.join(word_start_alternatives)})")
    return re.compile("|".join(alternatives))
