"""The bundled post classifier: joins the calibrated log-odds of a text classifier and of a bundled photo model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sipcv._schema import register_schema
from sipcv.bow.svm_model import compute_logit, compute_sigmoid
from sipcv.io.files.discovery import FileEntry
from sipcv.io.storage.run_record import TaskResult
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.runner import run_batch
from sipcv.pipelines._shared.execution.tasks import OK
from sipcv.pipelines._shared.model_loading import BUNDLED_MODELS
from sipcv.pipelines.photos.model.photo_model import load_photo_model
from sipcv.pipelines.photos.scoring.scorer import PhotoScorer
from sipcv.pipelines.photos.video_peaks import FRAMES_KEY
from sipcv.pipelines.posts.dataset import PostDataset
from sipcv.pipelines.posts.text_classifier import TextClassifier

_UNRECOGNISED_TEXT_REASON = "the text is too short, or in a language that the model does not know"
_EMPTY_PHOTO_STATUSES = ("blank", "tiny")
_FLOOR_SLOPE = 0.1  # Keeps the texts' order among the posts that are held at the threshold.


class PostScore(NamedTuple):
    """A probability, or None without one, and the reason why any part of the post was not scored."""

    probability: float | None
    reason: str = ""


@register_schema("TextOrPhoto")
@dataclass(frozen=True, eq=False)
class JointClassifier:
    """The probability that the text or the photo of a post is positive.

    Attributes
    ----------
    text_classifier : TextClassifier
        The calibrated classifier of the text.
    photo_model : str
        The name of a bundled photo model.
    concept : str
        The concept of the photo model to use.
    prevalence : float
        The fraction of positives for which both models are calibrated.
    photo_weight : float
        The weight of the photo's log-likelihood ratio. It is under 1, since a text and its photo are not independent.
    """

    text_classifier: TextClassifier
    photo_model: str
    concept: str
    prevalence: float
    photo_weight: float

    def __post_init__(self) -> None:
        if self.photo_model not in BUNDLED_MODELS:
            raise ValueError(f"`photo_model` must be one of {BUNDLED_MODELS}, got {self.photo_model!r:.40}")

    @property
    def class_count(self) -> int:
        return 2

    def score_posts(self, posts: PostDataset, threshold: float, config: ExecutionConfig) -> list[PostScore]:
        """Return each post's score. Incomplete evidence yields a score only if that reaches ``threshold``."""
        photo_results = self._score_photos(sorted(set(posts.paths) - {""}), config)
        return [
            self._score_post(text, photo_results.get(path), error, threshold)
            for text, path, error in zip(posts.texts, posts.paths, posts.errors, strict=True)
        ]

    def score_text(self, text: str, threshold: float) -> PostScore:
        features = self.text_classifier.extract_features(text)
        probability = self.text_classifier.predict_probability(features)
        if probability >= threshold or self.text_classifier.is_recognised(features):
            return PostScore(probability)
        return PostScore(None, _UNRECOGNISED_TEXT_REASON)

    def join_probabilities(self, text: float | None, photo: float | None, threshold: float) -> float | None:
        """Return a post's probability from those of its parts, which are None if they are missing.

        A text never lowers the photo's score. A photo may lower the text's, but not from ``threshold`` to below it.
        """
        if text is None or photo is None:
            return photo if text is None else text
        log_likelihood_ratio = compute_logit(photo) - compute_logit(self.prevalence)
        joint = compute_sigmoid(np.array(compute_logit(text) + self.photo_weight * log_likelihood_ratio))
        text_floor = threshold + _FLOOR_SLOPE * (text - threshold) if text >= threshold else 0
        return max(float(joint), photo, text_floor)

    def _score_post(self, text: str, photo_result: TaskResult | None, error: str, threshold: float) -> PostScore:
        text_score = self.score_text(text, threshold) if text else PostScore(None)
        photo_score = self._to_photo_score(photo_result) if photo_result else PostScore(None, error)
        reason = "; ".join(part.reason for part in (photo_score, text_score) if part.reason)
        probability = self.join_probabilities(text_score.probability, photo_score.probability, threshold)
        if probability is None:
            return PostScore(None, reason)
        # A blank or tiny photo adds nothing to a text, but an unreadable photo might contain the evidence.
        is_photo_empty = photo_result and photo_result.status in _EMPTY_PHOTO_STATUSES
        if photo_score.reason and not is_photo_empty and probability < threshold:
            return PostScore(None, reason)
        scored_part = "text" if photo_score.reason else "photo"
        return PostScore(probability, reason and f"only the {scored_part} was scored: {reason}")

    def _score_photos(self, paths: list[str], config: ExecutionConfig) -> dict[str, TaskResult]:
        if not paths:
            return {}
        model = load_photo_model(self.photo_model)
        if self.concept not in model.thresholds:
            raise ValueError(f"the photo model {self.photo_model} has no concept {self.concept!r:.40}")
        scorer = PhotoScorer(model, config)
        entries = [FileEntry(path, is_explicit=True) for path in paths]
        return dict(zip(paths, run_batch(scorer, entries, config, scorer.batch_size), strict=True))

    def _to_photo_score(self, result: TaskResult) -> PostScore:
        if result.status == OK and FRAMES_KEY not in result.values:
            return PostScore(result.values[self.concept])
        return PostScore(None, result.values.get("error", "a video, which `sipcv score` can read"))
