"""The stored form of a post model. Loading one does not require Torch."""

from dataclasses import dataclass
from typing import get_args

from sipcv._schema import register_schema
from sipcv.io.storage.checkpoints import NamedTensor
from sipcv.pipelines.options import PostInputs
from sipcv.pipelines.photos.model.ontology import validate_concept_names
from sipcv.pipelines.posts.fusion import FusionClassifier
from sipcv.pipelines.posts.joint_classifier import JointClassifier

MAX_VOCABULARY_SIZE = 30_000
_MAX_EMBEDDING_LENGTH = 4096


@register_schema(
    "BiLstm", class_count="classes", uses_photos="sees_photos", vocabulary="words", embedding_length="word_length"
)
@dataclass(frozen=True, eq=False)
class BiLstmModel:
    """The architecture and weights of an `InceptionBiLstm`. ``embedding_length`` is 0 if it uses no text."""

    class_count: int
    uses_photos: bool
    vocabulary: tuple[str, ...]
    embedding_length: int
    tensors: tuple[NamedTensor, ...] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.embedding_length <= _MAX_EMBEDDING_LENGTH:
            raise ValueError(
                f"word vectors must have from 0 to {_MAX_EMBEDDING_LENGTH:,} values, got {self.embedding_length:,}"
            )
        if len(self.vocabulary) > MAX_VOCABULARY_SIZE:
            raise ValueError(
                f"`vocabulary` must have at most {MAX_VOCABULARY_SIZE:,} words, got {len(self.vocabulary):,}"
            )


@register_schema("ResNet", class_count="classes")
@dataclass(frozen=True, eq=False)
class ResNetModel:
    """The preprocessing and weights of a `ResNetClassifier`."""

    class_count: int
    centre_crop: bool
    tensors: tuple[NamedTensor, ...] = ()


@register_schema("PostModel")
@dataclass(frozen=True, eq=False, repr=False)
class PostModel:
    """A trained classifier of posts, as `train` returns it.

    Attributes
    ----------
    target : str
        The name of the label column, and of the score column.
    classes : tuple of str
        The class names: ("no", "yes") for a binary target.
    inputs : {"both", "text", "photo"}
        The modalities that the model was trained on.
    classifier : object
        The parameters of the trained method.
    threshold : float
        The decision threshold on the probability of the second class. It applies only to two classes.
    """

    target: str
    classes: tuple[str, ...]
    inputs: str
    classifier: FusionClassifier | BiLstmModel | ResNetModel | JointClassifier
    threshold: float = 0.5

    def __post_init__(self) -> None:
        validate_concept_names([self.target])
        if self.inputs not in get_args(PostInputs):
            raise ValueError(f"the model's inputs must be one of {get_args(PostInputs)}, got {self.inputs!r:.40}")
        if len(self.classes) != self.classifier.class_count:
            raise ValueError(f"`classes` must have {self.classifier.class_count} items, got {len(self.classes)}")
