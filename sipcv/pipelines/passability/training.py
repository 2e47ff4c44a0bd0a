"""Training and evaluation of passability models, on labelled routes or on a water mask."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.raster.gdal import RasterSource
from sipcv.io.storage.model_file import write_model
from sipcv.io.tables.table import TableSource
from sipcv.pipelines._shared.config import ExecutionConfig, RasterConfig
from sipcv.pipelines._shared.evaluation.cross_validation import cross_validate
from sipcv.pipelines._shared.evaluation.report import BinaryPredictions, EvaluationReport, Metrics
from sipcv.pipelines._shared.evaluation.splits import merge_groups
from sipcv.pipelines._shared.model_loading import resolve_model
from sipcv.pipelines._shared.output_checks import make_model_output_type, validate_output_path
from sipcv.pipelines.options import ProgressCallback, RoadMethod, validate_options
from sipcv.pipelines.passability.classifier.config import PassabilityTrainingConfig
from sipcv.pipelines.passability.classifier.estimator import Passability
from sipcv.pipelines.passability.classifier.fitting import TASK_NAME, PassabilityTrainer, infer_input_spec, train_model
from sipcv.pipelines.passability.classifier.mask_dataset import generate_cases_from_mask
from sipcv.pipelines.passability.classifier.model import PassabilityModel, classify_routes
from sipcv.pipelines.passability.dataset import RouteDataset, read_labelled_cases
from sipcv.pipelines.passability.roads.verdicts import PASSABLE, UNKNOWN

_POSITIVE_CLASS = "not passable"
_EVALUATION_FOLD_COUNT = 10


@validate_options
def train(
    cases: TableSource,
    output: FilePath | None = None,
    *,
    method: RoadMethod = "route",
    validation: TableSource | None = None,
    split: str | None = None,
    image: RasterSource | None = None,
    mask: FilePath | None = None,
    window: Sequence[int] | None = None,
    patch: int | None = None,
    bands: Sequence[int | str] | None = None,
    full_scale: float | None = None,
    resolution: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> Passability:
    """Train a passability classifier on labelled routes or on a water mask.

    Parameters
    ----------
    cases : path or list of dict
        A table or vector file of routes with a ``passable`` column. With ``mask``, the image instead.
    output : path, optional
        The model file to write (.npz).
    method : {"route", "concat", "sep", "join"}, default="route"
        "route" classifies patches along the entire route. The others use only the two endpoints.
    validation : path or list of dict, optional
        Labelled routes on which to calibrate the probabilities. By default, they are calibrated by cross-validation.
    split : str, optional
        The value of the split column to select, or "all". By default "train", if the column exists.
    image : path, array or Pillow image, optional
        The image of every route, if ``cases`` has no file column.
    mask : path, optional
        A water mask on the pixel grid of the image ``cases``, from which labelled routes are generated.
    window : sequence of 4 int, optional
        The (left, top, right, bottom) pixel bounds of the generated routes. Requires ``mask``.
    patch : int, optional
        The patch size in pixels for "route", from 8 to 256. By default 64, or about 80 m if that is fewer pixels.
    bands : sequence of 3 int or str, optional
        The bands to use, by name or by number counted from 1. By default, read from the files.
    full_scale : float, optional
        The pixel value of white. By default, derived from the first training image.
    resolution : float, optional
        The ground resolution in metres per pixel. By default, read from the files.
    seed : int, default=0
        The random seed.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, all cores. The result does not depend on it.
    progress : callable, optional
        Called as ``progress(completed, total)`` with the number of images.

    Returns
    -------
    Passability
        The fitted estimator.

    Raises
    ------
    OptionError
        If an argument is invalid or incompatible with another.
    ValueError
        If an input is malformed, or a class has fewer than two visible routes.
    OSError
        If an input cannot be read, or ``output`` cannot be written.
    """
    config = ExecutionConfig(seed=seed, jobs=jobs, progress=progress)
    raster_config = RasterConfig(bands=bands, full_scale=full_scale, resolution=resolution)
    training_config = PassabilityTrainingConfig(method=method, patch_size=patch, raster=raster_config)
    output = validate_output_path(output, make_model_output_type("passability"), overwrite, [cases])

    dataset = _load_dataset(cases, image, mask, window, training_config, seed, split, is_training=True)
    validation_dataset = read_labelled_cases(validation, image, split="all", default_split="") if validation else None
    model = train_model(dataset, training_config, config, validation_dataset)
    if output:
        write_model(model, output)
    return Passability.from_model(model)


@validate_options
def evaluate(
    cases: TableSource,
    model: object = None,
    *,
    method: RoadMethod | None = None,
    folds: int | None = None,
    by: str = "event",
    split: str | None = None,
    image: RasterSource | None = None,
    mask: FilePath | None = None,
    window: Sequence[int] | None = None,
    patch: int | None = None,
    bands: Sequence[int | str] | None = None,
    full_scale: float | None = None,
    resolution: float | None = None,
    plot: FilePath | None = None,
    output: FilePath | None = None,
    seed: int = 0,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> list[Metrics]:
    """Evaluate a model on labelled routes, or a method by cross-validation.

    Parameters
    ----------
    cases : path or list of dict
        A table or vector file of routes with a ``passable`` column. With ``mask``, the image instead.
    model : Passability, PassabilityModel, path or "drone", optional
        The model to evaluate; "drone" is the bundled model. If omitted, ``method`` is cross-validated.
    method : {"route", "concat", "sep", "join"}, optional
        The method to cross-validate, by default "route". Incompatible with ``model``, as are ``folds`` and ``patch``.
    folds : int, optional
        The number of folds, from 2 to 100. By default 10.
    by : str, default="event"
        The column for whose values the metrics are also computed separately. Another column requires ``model``.
    split : str, optional
        The value of the split column to select, or "all". By default "test" with ``model``, otherwise "train".
    image : path, array or Pillow image, optional
        The image of every route, if ``cases`` has no file column.
    mask : path, optional
        A water mask on the pixel grid of the image ``cases``, from which labelled routes are generated.
    window : sequence of 4 int, optional
        The (left, top, right, bottom) pixel bounds of the generated routes. Requires ``mask``.
    patch : int, optional
        The patch size in pixels for "route", from 8 to 256. By default 64, or about 80 m if that is fewer pixels.
    bands : sequence of 3 int or str, optional
        The bands to use, by name or by number counted from 1. By default, read from the files.
    full_scale : float, optional
        The pixel value of white. By default, derived from the first training image.
    resolution : float, optional
        The ground resolution in metres per pixel. By default, read from the files.
    plot : path, optional
        The precision-recall plot to write (.png, .svg or .pdf).
    output : path, optional
        The metrics file to write (.json).
    seed : int, default=0
        The random seed.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, all cores. The result does not depend on it.
    progress : callable, optional
        Called as ``progress(completed, total)`` with the number of images.

    Returns
    -------
    list of dict
        One dict, in the format of `photos.evaluate`, for the positive class "not passable".

    Raises
    ------
    OptionError
        If an argument is invalid or incompatible with another.
    ValueError
        If an input is malformed or incompatible with the model, or there are too few routes to cross-validate.
    OSError
        If an input cannot be read, or an output cannot be written.
    """
    if model and (method or folds or patch):
        raise OptionError("`method`, `folds` and `patch` cannot be combined with `model`")
    if not model and by != "event":
        raise OptionError("`by` requires `model`")
    report = EvaluationReport(output, plot, overwrite, [cases, image, mask])
    loaded_model = resolve_model(model, PassabilityModel) if model else None
    config = ExecutionConfig(seed=seed, jobs=jobs, progress=progress)
    raster_config = RasterConfig(bands=bands, full_scale=full_scale, resolution=resolution)
    patch_size = loaded_model.classifier.patch_size if loaded_model else patch
    training_config = PassabilityTrainingConfig(method=method or "route", patch_size=patch_size, raster=raster_config)

    dataset = _load_dataset(cases, image, mask, window, training_config, seed, split, is_training=not model, by=by)
    if loaded_model:
        predictions = _predict_with_model(loaded_model, dataset, raster_config, config)
    else:
        predictions = _predict_out_of_fold(dataset, folds or _EVALUATION_FOLD_COUNT, training_config, config)
    return report.report_rankings([predictions])


def _load_dataset(
    cases: TableSource,
    image: RasterSource | None,
    mask: FilePath | None,
    window: Sequence[int] | None,
    training_config: PassabilityTrainingConfig,
    seed: int,
    split: str | None,
    is_training: bool,
    by: str = "event",
) -> RouteDataset:
    """Read the labelled routes in ``cases`` or, with ``mask``, generate them on the image ``cases``."""
    if mask is None:
        if window is not None:
            raise OptionError("`window` requires `mask`")
        return read_labelled_cases(cases, image, split, "train" if is_training else "test", by)
    if image is not None or split:
        raise OptionError("`image` and `split` cannot be combined with `mask`")
    image = cast(RasterSource, cases)
    patch_size = training_config.patch_size or infer_input_spec(image, training_config)[0]
    return generate_cases_from_mask(image, mask, window, patch_size, seed, balanced=is_training)


def _predict_with_model(
    model: PassabilityModel, cases: RouteDataset, raster_config: RasterConfig, config: ExecutionConfig
) -> BinaryPredictions:
    """Classify the cases. An unknown verdict counts as not passable, because such a route cannot be relied on."""
    verdicts = classify_routes(model, cases, raster_config, config)
    is_unknown = verdicts.verdict == UNKNOWN
    return BinaryPredictions(
        name=_POSITIVE_CLASS,
        labels=cases.blocked > 0,
        scores=np.where(is_unknown, model.threshold, verdicts.probability),
        decisions=verdicts.verdict != PASSABLE,
        groups=merge_groups(cases.assign_image_groups().groups),
        events=cases.events,
        threshold=model.threshold,
        method=f"{is_unknown.sum()} unknown; false alarms are open roads not called passable",
    )


def _predict_out_of_fold(
    cases: RouteDataset, fold_count: int, training_config: PassabilityTrainingConfig, config: ExecutionConfig
) -> BinaryPredictions:
    trainer = PassabilityTrainer(cases, training_config, config)

    def predict_fold(held_out_mask: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        model, margins, _ = trainer.fit_calibrated_model(~held_out_mask)
        scores = model.compute_probability(margins[held_out_mask])
        return scores, scores >= model.threshold

    labels = trainer.cases.blocked > 0
    groups = merge_groups(trainer.cases.assign_image_groups().groups)
    events = trainer.cases.events
    scores, decisions, fold_description = cross_validate(
        predict_fold, labels, groups, events, fold_count, config.seed, TASK_NAME
    )
    method = f"{training_config.method}; {fold_description}"
    return BinaryPredictions(_POSITIVE_CLASS, labels, scores, decisions, groups, events, method=method)
