"""Loading and saving of any pipeline's model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sipcv
from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.storage.model_file import get_pipeline_name, read_pipeline_name, write_model
from sipcv.pipelines import clips, passability, photos, posts
from sipcv.pipelines._shared.model_loading import resolve_model, resolve_model_path, unwrap_estimator
from sipcv.pipelines._shared.output_checks import make_model_output_type, validate_output_path


def load_model(path: FilePath) -> "photos.PhotoModel | sipcv.Passability | posts.PostModel | clips.ClipModel":
    """Load a model file or a bundled model.

    Parameters
    ----------
    path : str or path-like
        The path of a ``.npz`` model file, or the name of a bundled model: "default", "classical", "sift" or "deep"
        for photos, "drone" for roads, or "posts".

    Returns
    -------
    model : PhotoModel, Passability, PostModel or ClipModel
        The model. A road model is returned as a fitted `Passability` estimator, and a saved scikit-learn pipeline as a
        `PhotoModel`.

    Raises
    ------
    OptionError
        If ``path`` is neither a file nor the name of a bundled model.
    ValueError
        If the file is corrupt, is not a sipcv model, or requires a newer version of sipcv.

    Examples
    --------
    >>> list(load_model("classical").thresholds)
    ['flood', 'person', 'people_in_flood']
    """
    match read_pipeline_name(resolve_model_path(path)):
        case "photos":
            return resolve_model(path, photos.PhotoModel)
        case "passability":
            return sipcv.Passability.from_model(resolve_model(path, passability.PassabilityModel))
        case "posts":
            return resolve_model(path, posts.PostModel)
    return resolve_model(path, clips.ClipModel)


def save_model(
    model: object, path: FilePath, *, concept: str | Mapping[Any, str] | None = None, overwrite: bool = False
) -> None:
    """Write a model to a file atomically.

    Parameters
    ----------
    model : PhotoModel, PassabilityModel, Passability, PostModel, ClipModel or Pipeline
        A trained or loaded model, or a fitted `Passability` estimator. Also a fitted scikit-learn pipeline of
        `bow.Descriptors`, `bow.WordHistogram` or `bow.FisherVector`, and `bow.SVM`, or a fitted search over one, which
        is saved as a photo model.
    path : str or path-like
        The output file, with the suffix ``.npz``.
    concept : str or dict, optional
        Names the score columns of a pipeline. For boolean labels, such as 0 and 1, it is the name of the only column,
        by default "positive". Other labels have a column per class; ``concept`` then selects the class to rank by,
        which is the only column if there are two classes. A dict maps labels to column names, in column order.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.

    Raises
    ------
    OptionError
        If ``model`` is not a trained model, if a step of a pipeline is unfitted or cannot be stored, if ``concept`` is
        invalid, if ``path`` has another suffix, or if replacing it requires ``overwrite``.
    ValueError
        If ``path`` is not writable.
    """
    stored_model = unwrap_estimator(model)
    if hasattr(stored_model, "get_params") and not isinstance(stored_model, sipcv.Passability):
        # Imported here, because it imports scikit-learn.
        from sipcv.pipelines.photos.model.pipeline_conversion import convert_pipeline

        stored_model = convert_pipeline(stored_model, concept)
    elif concept is not None:
        raise OptionError(f"`concept` requires a scikit-learn pipeline as `model`, got {type(model).__name__}")
    pipeline_name = get_pipeline_name(stored_model)
    if pipeline_name is None:
        raise OptionError(f"save_model takes a trained model and then a path, got {type(model).__name__}")
    validate_output_path(path, make_model_output_type(pipeline_name), overwrite)
    write_model(stored_model, Path(path))
