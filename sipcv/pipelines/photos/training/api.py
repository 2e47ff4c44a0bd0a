"""The public function that trains or corrects a photo model."""

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.storage.model_file import write_model
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.output_checks import make_model_output_type, validate_output_path
from sipcv.pipelines.options import Device, PresetName, ProgressCallback, RepeatedOption, to_list, validate_options
from sipcv.pipelines.photos.model.photo_model import PhotoModel, PhotoModelLike, load_photo_model
from sipcv.pipelines.photos.training.config import PhotoTrainingConfig
from sipcv.pipelines.photos.training.conflicts import remove_conflicting_labels
from sipcv.pipelines.photos.training.correction import correct_model, read_annotations
from sipcv.pipelines.photos.training.dataset import LabelSources, PhotoDataset, read_labels, to_source_list
from sipcv.pipelines.photos.training.distillation import train_with_teacher
from sipcv.pipelines.photos.training.extraction import encode_photos
from sipcv.pipelines.photos.training.fitting import fit_concept, fit_encoder


@validate_options
def train(
    labels: LabelSources,
    output: FilePath | None = None,
    *,
    target: RepeatedOption = None,
    split: str | None = None,
    preset: PresetName | None = None,
    start_from: PhotoModelLike = None,
    backbone: str | None = None,
    teacher: PhotoModelLike = None,
    crops: int = 2,
    device: Device = "cpu",
    seed: int = 0,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> PhotoModel:
    """Train a photo model on labelled photos, or correct an existing model with them.

    Parameters
    ----------
    labels : path, list of path or list of dict
        Tables with a ``file`` column, directories with one subdirectory per class, or table rows.
    output : path, optional
        The model file to write (.npz).
    target : str or list of str, optional
        The label columns or classes to train. Required without ``start_from``, whose concepts are the default.
    split : str, optional
        The value of the split column to select, or "all". By default "train", if the column exists.
    preset : {"dense", "paper", "surf", "sift", "deep"}, optional
        The features and the SVM of a new model. By default "dense".
    start_from : str, PhotoModel or path, optional
        A model to correct. Its encoder is reused, and targets that it lacks are added as new concepts. Incompatible
        with ``preset`` and ``teacher``.
    backbone : str, optional
        The hub name or directory of a pretrained network. Requires ``preset="deep"``. By default, quantised SigLIP.
    teacher : str, PhotoModel or path, optional
        A model that supplies soft labels for crops and unlabelled rows. Requires the "dense" or "sift" preset.
    crops : int, default=2
        The number of random crops per photo for ``teacher`` to label, from 0 to 10.
    device : {"cpu", "cuda"}, default="cpu"
        The device for a deep model. Classical features are extracted on the CPU.
    seed : int, default=0
        The random seed.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, all cores. The result does not depend on it.
    progress : callable, optional
        Called as ``progress(completed, total)`` with the number of photos.

    Returns
    -------
    PhotoModel
        The trained or corrected model.

    Raises
    ------
    OptionError
        If an argument is invalid or incompatible with another, or a target has no labels.
    ValueError
        If a table is malformed or names a missing file, or a class has fewer than two distinct photos.
    OSError
        If an input cannot be read, or ``output`` cannot be written.
    MissingExtra
        If a deep model is used and the deep extra is not installed.
    """
    if start_from and (preset or teacher):
        raise OptionError("`start_from` cannot be combined with `preset` or `teacher`")
    if backbone and preset != "deep":
        raise OptionError('`backbone` requires `preset="deep"`')
    if teacher and preset == "deep":
        raise OptionError('`teacher` cannot be combined with `preset="deep"`')
    output = validate_output_path(output, make_model_output_type("photos"), overwrite, to_source_list(labels))
    config = ExecutionConfig(seed=seed, jobs=jobs, device=device, progress=progress)
    training_config = PhotoTrainingConfig(preset=preset or "dense", backbone=backbone, crop_count=crops)
    targets = to_list(target)

    if start_from:
        base_model = load_photo_model(start_from)
        photos = read_annotations(labels, base_model, targets, split)
        model = correct_model(base_model, photos, config)
    elif teacher:
        photos = remove_conflicting_labels(read_labels(labels, targets, split, "train", unlabelled=True))
        model = train_with_teacher(load_photo_model(teacher), photos, training_config, config)
    else:
        photos = remove_conflicting_labels(read_labels(labels, targets, split, "train"))
        model = _train_supervised_model(photos, training_config, config)
    if output:
        write_model(model, output)
    return model


def _train_supervised_model(
    photos: PhotoDataset, training_config: PhotoTrainingConfig, config: ExecutionConfig
) -> PhotoModel:
    encoder = fit_encoder(photos, training_config, config)
    encoded = encode_photos(photos, encoder, config)
    concepts = tuple(fit_concept(encoded, name, encoder.preset, config) for name in photos.labels)
    return PhotoModel(encoder, concepts, trims=True)
