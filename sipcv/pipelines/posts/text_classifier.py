"""The text classifier of the bundled post model: P(the topic is a flood) * P(the text is a report | that topic).

The topic depends only on multilingual term groups, because weights for single words do not transfer to a new flood.
"""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._schema import register_schema
from sipcv.bow.svm_model import to_probabilities
from sipcv.pipelines.posts.terms import TermMatcher, normalise_text

_MIN_KNOWN_WORDS = 2
_MIN_KNOWN_FRACTION = 0.65  # Short words that languages share, such as "de" and "in", can make up half of a text.
_MIN_ENGLISH_FRACTION = 0.15
# Function words that identify English even if its other words are outside the vocabulary.
_ENGLISH_WORDS = """
    the and with this that these those you your our my his she they their it are were have from what when about for at
    of is to just very would
"""

_NON_CONTENT_PATTERN = re.compile(r"(?:https?://|www\.)\S+|@\w+|\bRT\b")
_HASHTAG_PATTERN = re.compile(r"#\w+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD_PATTERN = re.compile(r"[^\W\d_]{2,}")


class TextFeatures(NamedTuple):
    """The features of one text.

    Attributes
    ----------
    word_hashes : frozenset of int
        The hashes of all words, including the parts of hashtags.
    body_hashes : frozenset of int
        The hashes of the words outside hashtags, which indicate the language.
    term_matches : list of bool
        Two values per term group: whether it occurs outside hashtags, and whether it occurs only in hashtags.
    """

    word_hashes: frozenset[int]
    body_hashes: frozenset[int]
    term_matches: list[bool]

    @property
    def has_flood_term(self) -> bool:
        return any(self.term_matches[:2])


@register_schema("TextClassifier")
@dataclass(frozen=True, eq=False)
class TextClassifier:
    """The probability that a text reports a flood.

    Attributes
    ----------
    term_groups : tuple of str
        Lists of synonyms and translations, in the syntax of `TermMatcher`. The first lists the flood terms.
    topic_weights : ndarray of shape (2 * n_groups,)
        The weights of `TextFeatures.term_matches` in the log-odds that the topic is a flood.
    topic_bias : float
        Those log-odds for a text without terms.
    term_weights : ndarray of shape (2 * n_groups,)
        The weights of the same features in the log-odds that a text on that topic is a report.
    word_hashes, word_weights : ndarray of shape (n_words,)
        The vocabulary, as `hash_word` values, and its weights in the log-odds of a report.
    report_bias : float
        Those log-odds for a text without features.
    """

    term_groups: tuple[str, ...]
    topic_weights: NDArray[np.float32]
    topic_bias: float
    term_weights: NDArray[np.float32]
    word_hashes: NDArray[np.uint32]
    word_weights: NDArray[np.float32]
    report_bias: float

    def __post_init__(self) -> None:
        expected_shape = (2 * len(self.term_groups),)
        if not self.topic_weights.shape == self.term_weights.shape == expected_shape:
            raise ValueError(
                f"`topic_weights` and `term_weights` must have shape {expected_shape}, "
                f"got shapes {self.topic_weights.shape} and {self.term_weights.shape}"
            )
        if self.word_hashes.ndim != 1 or self.word_weights.shape != self.word_hashes.shape:
            raise ValueError(
                "`word_hashes` and `word_weights` must be vectors of equal length, "
                f"got shapes {self.word_hashes.shape} and {self.word_weights.shape}"
            )

    def extract_features(self, text: str) -> TextFeatures:
        return extract_text_features(text, self._matchers)

    def predict_probability(self, features: TextFeatures) -> float:
        topic_log_odds = self.topic_bias + self.topic_weights[features.term_matches].sum(dtype=float)
        weights = [self._weights_by_hash[word] for word in features.word_hashes if word in self._weights_by_hash]
        word_score = math.fsum(weights) * compute_word_scale(len(weights))
        report_log_odds = self.report_bias + word_score + self.term_weights[features.term_matches].sum(dtype=float)
        return float(to_probabilities(np.array([topic_log_odds, report_log_odds])).prod())

    def is_recognised(self, features: TextFeatures) -> bool:
        """Return whether a text has a flood term, or enough known words for the absence of one to be evidence."""
        if features.has_flood_term:
            return True
        word_count = len(features.body_hashes)
        known_count = sum(word in self._weights_by_hash for word in features.body_hashes)
        is_english = len(features.body_hashes & _ENGLISH_HASHES) >= _MIN_ENGLISH_FRACTION * word_count
        return known_count >= _MIN_KNOWN_WORDS and (is_english or known_count >= _MIN_KNOWN_FRACTION * word_count)

    @cached_property
    def _matchers(self) -> list[TermMatcher]:
        return [TermMatcher([group]) for group in self.term_groups]

    @cached_property
    def _weights_by_hash(self) -> dict[int, float]:
        return dict(zip(self.word_hashes.tolist(), self.word_weights.tolist(), strict=True))


def extract_text_features(text: str, matchers: Sequence[TermMatcher]) -> TextFeatures:
    body, hashtags = split_hashtags(text)
    term_matches = []
    for matcher in matchers:
        is_in_body = matcher.has_match(body)
        term_matches += [is_in_body, not is_in_body and matcher.has_match(hashtags)]
    body_hashes = _hash_words(body)
    return TextFeatures(body_hashes | _hash_words(hashtags), body_hashes, term_matches)


def split_hashtags(text: str) -> tuple[str, str]:
    """Return the text without hashtags, links and handles, and the hashtags split at camel-case boundaries."""
    content = _NON_CONTENT_PATTERN.sub(" ", text)
    hashtags = " ".join(_HASHTAG_PATTERN.findall(content))
    return _HASHTAG_PATTERN.sub(" ", content), _CAMEL_CASE_BOUNDARY.sub(" ", hashtags)


def find_words(text: str) -> list[str]:
    return _WORD_PATTERN.findall(text)


def hash_word(normalised_word: str) -> int:
    return zlib.crc32(normalised_word.encode())


def compute_word_scale(known_count: int) -> float:
    """Return the value of each word's feature, which gives the vector of known words unit length."""
    return 1 / math.sqrt(max(known_count, 1))


def _hash_words(text: str) -> frozenset[int]:
    return frozenset(map(hash_word, find_words(normalise_text(text))))


_ENGLISH_HASHES = _hash_words(_ENGLISH_WORDS)
