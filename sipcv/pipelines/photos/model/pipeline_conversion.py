"""Conversion of a fitted scikit-learn pipeline of `sipcv.bow` estimators to a `PhotoModel`."""

import inspect
import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from sipcv.bow.descriptors import Descriptors
from sipcv.bow.encoders import FisherVector, WordHistogram
from sipcv.bow.extraction import EXTRACTOR_NAMES, get_extractor
from sipcv.bow.svm import SVM
from sipcv.bow.svm_model import BinarySVM
from sipcv.errors import OptionError
from sipcv.pipelines.photos.encoders.pipeline import EXECUTION_OPTIONS, PipelineEncoder
from sipcv.pipelines.photos.model.class_columns import ConceptNames, name_class_columns
from sipcv.pipelines.photos.model.photo_model import Concept, PhotoModel

# Exact types, because a subclass may override any method and a model file contains no code.
_STEP_TYPES = ((Descriptors,), (WordHistogram, FisherVector), (SVM,))
_EXPECTED_STEPS = "a saved pipeline consists of bow.Descriptors, bow.WordHistogram or bow.FisherVector, and bow.SVM"
_THRESHOLD = 0.5  # `SVM.predict` compares the log-odds with 0.
_PROBE_SHAPE = (64, 64, 3)


class _Step(NamedTuple):
    name: str
    estimator: Any

    def create_error(self, reason: str) -> OptionError:
        return OptionError(f"cannot save step {self.name!r} ({type(self.estimator).__name__}): {reason}")


def convert_pipeline(estimator: object, concept: ConceptNames) -> PhotoModel:
    """Return the model that has the probabilities of a fitted pipeline, or of the best pipeline of a search."""
    extraction_step, encoding_step, svm_step = _validate_steps(list(_iter_steps(_get_pipeline(estimator))))
    encoder = _convert_encoder(extraction_step, encoding_step)
    svm = svm_step.estimator
    if svm.n_features_in_ != encoder.output_length:
        raise svm_step.create_error(
            f"it was fitted to {svm.n_features_in_} features, but step {encoding_step.name!r} returns "
            f"{encoder.output_length}; fit the pipeline again"
        )

    names, has_positive_class = name_class_columns(svm.classes_.tolist(), concept)
    class_svms = _get_class_svms(svm)
    concepts = tuple(Concept(name, class_svms[index], _THRESHOLD) for index, name in names.items())
    model = PhotoModel(
        encoder, concepts, has_exclusive_concepts=len(concepts) > 1, requires_sort=not has_positive_class
    )
    logging.getLogger("sipcv").info("The score columns are: %s.", ", ".join(names.values()))
    return model


def _get_pipeline(estimator: object) -> Pipeline:
    pipeline = getattr(estimator, "best_estimator_", estimator)
    if type(pipeline) is Pipeline:
        return pipeline
    raise OptionError(
        "`model` must be a fitted Pipeline, or a fitted search over one with `refit`, "
        f"got {type(pipeline).__name__}; {_EXPECTED_STEPS}"
    )


def _iter_steps(pipeline: Pipeline, prefix: str = "") -> Iterator[_Step]:
    """Yield the steps of ``pipeline`` and of the pipelines nested in it, except those that are disabled."""
    for name, estimator in pipeline.steps:
        if type(estimator) is Pipeline:
            yield from _iter_steps(estimator, f"{prefix}{name}__")
        elif estimator not in (None, "passthrough"):
            yield _Step(prefix + name, estimator)


def _validate_steps(steps: list[_Step]) -> list[_Step]:
    for index, step in enumerate(steps):
        if index >= len(_STEP_TYPES) or type(step.estimator) not in _STEP_TYPES[index]:
            raise step.create_error(f"{_EXPECTED_STEPS}, in that order")
    if len(steps) < len(_STEP_TYPES):
        missing_step = " or ".join(step_type.__name__ for step_type in _STEP_TYPES[len(steps)])
        raise OptionError(f"cannot save a pipeline that has no {missing_step} step: {_EXPECTED_STEPS}")
    for step, fitted_attribute in zip(steps[1:], ("codebook_", "estimators_"), strict=True):
        if not hasattr(step.estimator, fitted_attribute):
            raise step.create_error("it is not fitted")
    return steps


def _convert_encoder(extraction_step: _Step, encoding_step: _Step) -> PipelineEncoder:
    descriptors = extraction_step.estimator
    try:
        method = _get_method_name(descriptors)
        options_json = json.dumps(_collect_options(descriptors), allow_nan=False)
        encoder = PipelineEncoder(method, options_json, descriptors.area, encoding_step.estimator.codebook_)
        # Detects invalid option values, and an extractor that was replaced after fitting.
        replace(encoder, area=None).extract_level(np.zeros(_PROBE_SHAPE, np.uint8))
    except ValueError as error:
        raise extraction_step.create_error(str(error)) from error
    return encoder


def _get_method_name(descriptors: Descriptors) -> str:
    extractor = get_extractor(descriptors.method)
    for name in EXTRACTOR_NAMES:
        if get_extractor(name) is extractor:
            return name
    raise ValueError(
        f"a model file contains no code, so `method` must be one of {', '.join(EXTRACTOR_NAMES)}, got {extractor!r:.80}"
    )


def _collect_options(descriptors: Descriptors) -> dict[str, object]:
    """Return the extractor's options. Defaults are included, so that a change of default cannot alter the scores."""
    _, *parameters = inspect.signature(get_extractor(descriptors.method)).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters if parameter.default is not None}
    options: dict[str, object] = {}
    for name, value in (defaults | (descriptors.options or {})).items():
        if name in EXECUTION_OPTIONS:
            continue
        scalar = value.item() if isinstance(value, np.generic) else value
        if not isinstance(scalar, bool | int | float | str | None):
            raise ValueError(f"option {name!r} must be a number, a boolean or a string, got {type(value).__name__}")
        options[name] = scalar
    return options


def _get_class_svms(svm: SVM) -> list[BinarySVM]:
    """Return the one-vs-rest SVM of each class. A binary classifier stores only that of its second class."""
    if len(svm.classes_) > 2:
        return svm.estimators_
    (second_svm,) = svm.estimators_
    return [replace(second_svm, slope=-second_svm.slope, intercept=-second_svm.intercept), second_svm]
