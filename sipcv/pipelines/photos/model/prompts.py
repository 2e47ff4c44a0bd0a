"""Zero-shot concepts, which are defined by a text description."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sipcv.bow.svm_model import BinarySVM
from sipcv.errors import OptionError
from sipcv.io.tables.columns import normalise_column_name
from sipcv.pipelines.photos.encoders.deep import SIGLIP, DeepEncoder
from sipcv.pipelines.photos.model.ontology import validate_concept_names
from sipcv.pipelines.photos.model.photo_model import Concept, PhotoModel

# Fitted approximately on flood and person prompts. The optimal intercept varies by several units between prompts, so
# the scores are suitable for ranking but are not calibrated.
_SIGMOID_SLOPE = 90.0
_SIGMOID_INTERCEPT = -2.0

# Other common content of disaster photos. A prompt also scores high on photos that are only related to it, such as any
# flood for "a collapsed bridge"; one of these descriptions then has a higher similarity.
_DISTRACTOR_DESCRIPTIONS = (
    "a flood",
    "a flooded town seen from above",
    "people in a flood",
    "a river",
    "a street",
    "a damaged building",
    "a landscape",
    "the sky",
    "a crowd",
    "a room",
    "a vehicle",
    "an animal",
    "a map",
    "a screenshot with text",
)
_MIN_CONFIDENT_LOG_ODDS = 2.5
_DISTRACTOR_TOLERANCE = 0.01  # In cosine similarity.


def parse_prompts(prompts: Sequence[str]) -> dict[str, str]:
    """Parse "name=description" strings into a dict of descriptions by concept name."""
    names = []
    descriptions = []
    for prompt in prompts:
        name, _, description = prompt.partition("=")
        name = normalise_column_name(name)
        description = description.strip()
        if not (name and description):
            raise OptionError(
                f'a prompt requires a name and a description, as in "fire=flames and smoke", got {prompt!r:.80}'
            )
        names.append(name)
        descriptions.append(description)
    validate_concept_names(names)
    return dict(zip(names, descriptions, strict=True))


def add_prompt_concepts(model: PhotoModel, prompts: Sequence[str], device: str) -> PhotoModel:
    """Return ``model`` with a concept prepended for each prompt, replacing any trained concept of the same name."""
    descriptions = parse_prompts(prompts)
    if not descriptions:
        return model
    if not isinstance(model.encoder, DeepEncoder):
        raise OptionError("prompts require the deep model; to train a fast model from a prompt, use teach")
    from sipcv.deep.text import compute_prompt_directions

    directions = compute_prompt_directions(model.encoder.backbone, list(descriptions.values()), device)
    concepts = []
    for name, direction in zip(descriptions, directions, strict=True):
        svm = BinarySVM(
            kernel="linear",
            support_vectors=direction[None],
            coefficients=np.ones(1, np.float32),
            bias=0.0,
            gamma=0.0,
            slope=_SIGMOID_SLOPE,
            intercept=_SIGMOID_INTERCEPT,
        )
        concepts.append(Concept(name, svm, threshold=0.5))
    return model.with_first(concepts)


def count_confident_matches(
    model: PhotoModel, descriptions: dict[str, str], embeddings: NDArray[np.float32], device: str
) -> dict[str, int]:
    """Count, for each prompt, the photos that have a high score and are not more similar to a distractor description.

    ``model`` is the bundled deep model with the prompts added, and ``embeddings`` are its vectors for the photos.
    """
    from sipcv.deep.text import embed_texts

    texts = [f"a photo of {description}." for description in (*descriptions.values(), *_DISTRACTOR_DESCRIPTIONS)]
    similarities = embed_texts(SIGLIP, texts, device) @ embeddings.T
    prompt_similarities, distractor_similarities = np.split(similarities, [len(descriptions)])
    min_similarities = distractor_similarities.max(axis=0) - _DISTRACTOR_TOLERANCE
    log_odds = model.log_odds(embeddings)
    match_counts = {}
    for name, photo_similarities in zip(descriptions, prompt_similarities, strict=True):
        is_match = (log_odds[name] > _MIN_CONFIDENT_LOG_ODDS) & (photo_similarities > min_similarities)
        match_counts[name] = int(is_match.sum())
    return match_counts
