"""Train a clip model: each modality's extractor separately, then the head on the frozen extractors."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.threads import map_in_threads
from sipcv._types import FilePath
from sipcv.deep.clip_networks import BRANCH_FEATURE_COUNT, ClassificationHead
from sipcv.deep.training import Trainer, torch
from sipcv.errors import Unusable
from sipcv.io.media.video import ClipWindow
from sipcv.io.storage.checkpoints import Checkpoint, to_tensors
from sipcv.io.storage.model_file import write_model
from sipcv.io.tables.table import TableSource
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import select_validation_rows
from sipcv.pipelines._shared.execution.runner import iter_readable_results
from sipcv.pipelines._shared.output_checks import make_model_output_type, validate_output_path
from sipcv.pipelines.clips import inference
from sipcv.pipelines.clips.config import ClipTrainingConfig
from sipcv.pipelines.clips.dataset import ClipDataset, Hierarchy, read_clips, read_hierarchy
from sipcv.pipelines.clips.inference import ModalityArrays
from sipcv.pipelines.clips.model import MODALITIES, ClipModel
from sipcv.pipelines.clips.stages import WindowLabels, make_extractor_stage, make_head_stage
from sipcv.pipelines.options import ClipInputs, ClipMethod, Device, ProgressCallback, validate_options

_MAX_WINDOWS_PER_CLIP = 6
_EXTRACTOR_EPOCHS = 60
_HEAD_EPOCHS = 40


@validate_options
def train(
    labels: TableSource,
    output: FilePath | None = None,
    *,
    method: ClipMethod = "pretrained",
    inputs: ClipInputs = "both",
    folder: FilePath | None = None,
    hierarchy: TableSource | None = None,
    split: str | None = None,
    epochs: int | None = None,
    weights: str | None = None,
    device: Device = "cpu",
    seed: int = 0,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> ClipModel:
    """Train a classifier of coarse and fine classes on the first minute of each labelled clip.

    Parameters
    ----------
    labels : path-like or table
        A table with the columns ``file`` and ``fine``, and optionally ``coarse``, ``split`` and ``group``; or a
        VGGSound list. At most 20,000 clips in 60 fine classes.
    output : path-like, default=None
        Model file (``.npz``) to write. With it, an interrupted run resumes from a checkpoint.
    method : {"pretrained", "mhgsa", "mhsa"}, default="pretrained"
        "pretrained" trains a graph head on frozen DINOv2 and Whisper features. "mhgsa" is the published network, and
        "mhsa" is that network with a linear head.
    inputs : {"both", "visual", "audio"}, default="both"
        Modalities to use. A modality that is present in fewer than two windows is dropped.
    folder : path-like, default=None
        Directory of the clips. By default, that of ``labels``.
    hierarchy : path-like or table, default=None
        A table of ``coarse`` and ``fine`` classes. By default, the ``coarse`` column of ``labels``, or else the
        paper's 3 coarse and 12 fine classes.
    split : str, default=None
        Value of the ``split`` column to use, or "all". By default "train", if there is such a column.
    epochs : int, default=None
        For "pretrained", the epochs of the head (40 by default). Otherwise, the maximum for each extractor (60).
    weights : str, default=None
        Name or directory of EfficientNet-b1 weights that initialise the extractors of "mhgsa" and "mhsa".
    device : {"cpu", "cuda"}, default="cpu"
        Device on which the networks run.
    seed : int, default=0
        Random seed.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, default=None
        Number of threads for reading clips and extracting features. By default, one per core.
    progress : callable, default=None
        Called as ``progress(done, total)`` with the number of clips read.

    Returns
    -------
    model : ClipModel
        The trained model.

    Raises
    ------
    OptionError
        If an option is out of range, ``weights`` is combined with "pretrained", or ``output`` would replace an
        unrelated file.
    ValueError
        If ``labels`` or ``hierarchy`` is invalid, or fewer than two fine classes have usable clips.
    """
    training_config = ClipTrainingConfig(method, MODALITIES if inputs == "both" else (inputs,), epochs, weights)
    config = ExecutionConfig(seed=seed, jobs=jobs, device=device, progress=progress, use_cache=True)
    output_path = validate_output_path(output, make_model_output_type("clips"), overwrite, [labels])
    clips, class_hierarchy = read_clips(
        labels, folder, split, "train", read_hierarchy(hierarchy) if hierarchy else None
    )
    if output_path is None:
        return _fit_model(clips, class_hierarchy, training_config, config, None)

    checkpoint = Checkpoint(output_path, _describe_run(clips, class_hierarchy, training_config, seed), clips.files)
    model = _fit_model(clips, class_hierarchy, training_config, config, checkpoint)
    write_model(model, output_path)
    checkpoint.delete_file()
    return model


def _describe_run(clips: ClipDataset, hierarchy: Hierarchy, training_config: ClipTrainingConfig, seed: int) -> str:
    """Return the text that identifies a run's checkpoint. It is part of the checkpoint format."""
    options = (training_config.method, training_config.modalities, training_config.epochs, training_config.weights)
    return ascii([options, seed, hierarchy, clips.fine.tolist(), clips.groups.tolist()])


def _fit_model(
    clips: ClipDataset,
    hierarchy: Hierarchy,
    training_config: ClipTrainingConfig,
    config: ExecutionConfig,
    checkpoint: Checkpoint | None,
) -> ClipModel:
    _check_class_count(clips.fine)
    inputs, clip_indices = _read_inputs(clips, training_config, config)
    _check_class_count(clips.fine[clip_indices])
    inputs, modalities = _drop_unused_modalities(inputs, training_config.modalities)

    fine_classes, fine_labels = np.unique(clips.fine[clip_indices], return_inverse=True)
    coarse_classes, parents = np.unique([hierarchy[name] for name in fine_classes], return_inverse=True)
    if training_config.is_pretrained:
        lengths = tuple(_get_feature_length(column) for column in zip(*inputs, strict=True))
        is_validation = np.zeros(len(inputs), bool)  # A small head gains more from the data than from early stopping.
    else:
        lengths = (BRANCH_FEATURE_COUNT,) * len(modalities)
        is_validation = select_validation_rows(fine_labels, clips.groups[clip_indices], config.seed)
    labels = WindowLabels(parents[fine_labels], fine_labels, is_validation)
    model = ClipModel(
        method=training_config.method,
        modalities=modalities,
        lengths=lengths,
        coarse=tuple(coarse_classes.tolist()),
        fine=tuple(fine_classes),
        parents=tuple(parents.tolist()),
    )

    torch.manual_seed(config.seed)
    network = inference.build_network(model, config.device, training_config.weights)
    trainer = Trainer(network, config.seed, checkpoint)
    if training_config.is_pretrained:
        head_epochs = training_config.epochs or _HEAD_EPOCHS
    else:
        head_epochs = _HEAD_EPOCHS
        extractor_epochs = training_config.epochs or _EXTRACTOR_EPOCHS
        for modality_index, modality in enumerate(modalities):
            arrays = _get_present_arrays(inputs, modality_index)
            trainer.run_stage(make_extractor_stage(network, modality, arrays, labels, extractor_epochs, config.device))
            # The head trains on the frozen extractor's features, which replace the inputs.
            extract = partial(inference.extract_branch_features, network.eval()[modality], device=config.device)
            for row_index, features in zip(arrays, map_in_threads(extract, arrays.values(), config.jobs), strict=True):
                inputs[row_index][modality_index] = features

    head = cast(ClassificationHead, network["head"])
    head_features, is_present = inference.collate_features(inputs, lengths, config.device)
    trainer.run_stage(make_head_stage(head, head_features, is_present, labels, head_epochs))
    return replace(model, tensors=to_tensors(network))


def _check_class_count(fine_classes: NDArray[np.object_]) -> None:
    unique_classes = set(fine_classes)
    if len(unique_classes) < 2:
        raise ValueError(
            f"`labels` must have usable clips of at least two fine classes, got only {', '.join(unique_classes)}"
        )


def _read_inputs(
    clips: ClipDataset, training_config: ClipTrainingConfig, config: ExecutionConfig
) -> tuple[list[ModalityArrays], list[int]]:
    """Return the network inputs of every usable window, and the index of each window's clip."""
    modalities = training_config.modalities
    prepare_input: Callable[[ClipWindow, str], NDArray[Any]] = inference.prepare_extractor_input
    if training_config.is_pretrained:
        prepare_input = partial(inference.extract_pretrained_features, config=replace(config, jobs=1))

    def read_clip(clip_index: int) -> list[ModalityArrays]:
        rows = []
        windows = inference.read_windows(clips.files[clip_index], modalities)
        for window in itertools.islice(windows, _MAX_WINDOWS_PER_CLIP):
            row = [
                prepare_input(window, modality) if inference.has_content(window, modality) else None
                for modality in modalities
            ]
            if any(array is not None for array in row):
                rows.append(row)
        if not rows:
            raise Unusable(inference.describe_missing_content(modalities))
        return rows

    inputs = []
    clip_indices = []
    for clip_index, clip_rows in iter_readable_results(read_clip, clips.files, config):
        inputs += clip_rows
        clip_indices += [clip_index] * len(clip_rows)
    return inputs, clip_indices


def _drop_unused_modalities(
    inputs: list[ModalityArrays], modalities: tuple[str, ...]
) -> tuple[list[ModalityArrays], tuple[str, ...]]:
    """Keep only the modalities that are present in at least two windows."""
    used_indices = [index for index in range(len(modalities)) if len(_get_present_arrays(inputs, index)) > 1]
    used_inputs = [[row[index] for index in used_indices] for row in inputs]
    return used_inputs, tuple(modalities[index] for index in used_indices)


def _get_present_arrays(inputs: list[ModalityArrays], modality_index: int) -> dict[int, NDArray[Any]]:
    """Return one modality's arrays by row index, for the rows that have it."""
    column = (row[modality_index] for row in inputs)
    return {row_index: array for row_index, array in enumerate(column) if array is not None}


def _get_feature_length(column: tuple[NDArray[Any] | None, ...]) -> int:
    return next(features.shape[1] for features in column if features is not None)
