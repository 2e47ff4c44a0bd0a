"""The stages of the photo models' training, and the dependencies between them."""

import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
import torch

from recipes.cascade import build_cascade
from recipes.classical import ClassicalFit, train_classical
from recipes.codebooks import tune_encoder
from recipes.dataset import (
    DistillationDataset,
    TeacherSamples,
    build_distillation_dataset,
    compute_teacher_samples,
    read_training_photos,
    select_held_out_photos,
)
from recipes.student import COARSE_STUDENT, FULL_STUDENT, TrainedStudent, train_student
from recipes.teacher import ConceptFit, calibrate_teacher, fit_teacher_svms
from recipes.workspace import Workspace
from sipcv._compute.threads import get_thread_count
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.encoders.classical import ClassicalEncoder
from sipcv.pipelines.photos.model.photo_model import PhotoModel
from sipcv.pipelines.photos.training.config import PhotoTrainingConfig
from sipcv.pipelines.photos.training.dataset import PhotoDataset
from sipcv.pipelines.photos.training.fitting import fit_encoder

_PROCESS_COUNT = 2
_CLASSICAL_VIEW_COUNT = 20_000


@dataclass(frozen=True)
class TrainingRun:
    """Each method returns the result of a stage from ``workspace``, and computes it first if it is missing."""

    data_directory: Path
    extra_directory: Path
    workspace: Workspace

    def configure_process(self) -> None:
        logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
        logging.getLogger("sipcv").setLevel(logging.INFO)
        torch.set_num_threads(max(get_thread_count(None) // _PROCESS_COUNT, 1))
        self.workspace.activate()

    def read_photos(self) -> PhotoDataset:
        return self.workspace.run_stage(
            "photos", lambda: read_training_photos(self.data_directory, self.extra_directory)
        )

    def compute_samples(self) -> TeacherSamples:
        return self.workspace.run_stage(
            "samples", lambda: compute_teacher_samples(self.read_photos(), self.data_directory)
        )

    def train_teacher(self) -> PhotoModel:
        """Return the deep model, calibrated on every photo that it labels for the students."""
        photos = self.read_photos()
        return calibrate_teacher(self._fit_siglip_svms(), photos, np.ones(len(photos), bool))

    def train_deep_model(self) -> PhotoModel:
        """Return the deep model, calibrated like the other models. A feed has less water than the training photos."""
        photos = self.read_photos()
        return calibrate_teacher(self._fit_siglip_svms(), photos, select_held_out_photos(photos))

    def build_dataset(self) -> DistillationDataset:
        return _build_dataset(self)

    def train_full_student(self) -> TrainedStudent:
        return train_student(FULL_STUDENT, self.build_dataset(), self.workspace)

    def train_coarse_student(self) -> TrainedStudent:
        return train_student(COARSE_STUDENT, self.build_dataset(), self.workspace)

    def train_classical_models(self) -> dict[str, ClassicalFit]:
        """Return the models "classical" and "sift", and as "default" the classical stage of the cascade."""
        run_stage = self.workspace.run_stage
        dataset = self.build_dataset()
        encoder = run_stage("vocabulary", lambda: tune_encoder(dataset, self.workspace))
        # The half-scale level has a quarter of the descriptors.
        half_scale = ClassicalEncoder(encoder.preset, encoder.codebooks[-1:], encoder.level_indices[-1:])
        return {
            "default": run_stage("half scale", lambda: train_classical(half_scale, dataset, 0, use_kernel=False)),
            "classical": run_stage("classical", lambda: train_classical(encoder, dataset, _CLASSICAL_VIEW_COUNT)),
            "sift": run_stage("sift", lambda: train_classical(self._fit_sift_encoder(), dataset, 0)),
        }

    def build_models(self) -> dict[str, PhotoModel]:
        """Return each bundled photo model by its name."""
        fits = self.train_classical_models()
        cascade = build_cascade(
            fits["default"], self.train_coarse_student(), self.train_full_student(), self.build_dataset()
        )
        return {
            "default": cascade,
            "classical": fits["classical"].model,
            "sift": fits["sift"].model,
            "deep": self.train_deep_model(),
        }

    def _fit_sift_encoder(self) -> ClassicalEncoder:
        config = PhotoTrainingConfig(preset="sift")
        return cast(ClassicalEncoder, fit_encoder(self.read_photos(), config, ExecutionConfig()))

    def _fit_siglip_svms(self) -> list[ConceptFit]:
        photos = self.read_photos()
        embeddings = self.compute_samples().embeddings[: len(photos)]
        return self.workspace.run_stage("SigLIP SVMs", lambda: fit_teacher_svms(photos, embeddings))


@cache
def _build_dataset(run: TrainingRun) -> DistillationDataset:
    """Cached for the process. As an attribute of ``run``, the images would be pickled for the second process."""
    return build_distillation_dataset(run.read_photos(), run.compute_samples(), run.train_teacher(), run.data_directory)
