"""Decoding, encoding and classification of a batch of photos: the function that the runner dispatches."""

import importlib.util
import os
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.gpu import get_gpu
from sipcv._compute.image_conversion import MAX_PIXELS
from sipcv.errors import NotAPicture, OptionError, Unreadable
from sipcv.io.files.discovery import FileEntry
from sipcv.io.files.file_types import get_file_type_by_name, is_video_header, read_header
from sipcv.io.media.video import sample_frames
from sipcv.io.storage.run_record import TaskResult
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.runner import catch_unreadable
from sipcv.pipelines._shared.execution.tasks import OK, OTHER, SKIPPED, make_failure
from sipcv.pipelines._shared.preprocessing import PreprocessedImage
from sipcv.pipelines._shared.sources import Source
from sipcv.pipelines.photos.encoders.classical import ClassicalEncoder
from sipcv.pipelines.photos.encoders.deep import DeepEncoder
from sipcv.pipelines.photos.encoders.pipeline import PipelineEncoder
from sipcv.pipelines.photos.encoders.presets import get_preset
from sipcv.pipelines.photos.model.photo_model import PhotoModel, predict_probabilities, preprocess_photo
from sipcv.pipelines.photos.video_peaks import FRAMES_KEY
from sipcv.retrieval.duplicates import compute_fingerprint

_CPU_BATCH_SIZE = 8
_GPU_BATCH_SIZE = 64
_MAX_FRAMES = 600
_MAX_DEEP_FRAMES = 30


class PhotoScorer:
    """A picklable callable that returns one result per source. Construction fails if weights or the GPU are missing."""

    def __init__(self, model: PhotoModel, config: ExecutionConfig) -> None:
        self.model = model
        self.batch_size = _CPU_BATCH_SIZE
        self._config = config.disable_progress()
        self._base_directory = os.getcwd()  # A Dask worker has a different working directory.
        self._max_frames = _MAX_FRAMES
        encoder = model.first_encoder
        if isinstance(encoder, DeepEncoder):
            encoder.load_network(config)
            self.batch_size = 1
            self._max_frames = _MAX_DEEP_FRAMES
        elif config.device == "cuda":
            if isinstance(encoder, PipelineEncoder):
                raise OptionError('a saved pipeline does not run on the GPU: `device` must be "cpu"')
            if not get_preset(encoder.preset).gpu_level_extractors:
                raise OptionError(f"the {encoder.preset} preset does not run on the GPU")
            get_gpu()
            self.batch_size = _GPU_BATCH_SIZE
        elif encoder.area is None:
            self.batch_size = 1  # Each thread holds its batch in memory, and these photos are not reduced.

    def __call__(self, sources: Sequence[Source]) -> list[TaskResult]:
        # Each stage processes the entire batch, so that its code and lookup tables stay in the CPU cache.
        decoded = [self._decode_source(source) for source in sources]
        results = iter(self._score_images([item for item in decoded if isinstance(item, PreprocessedImage)]))
        return [next(results) if isinstance(item, PreprocessedImage) else item for item in decoded]

    def _decode_source(self, source: Source) -> PreprocessedImage | TaskResult:
        """Return the image in a file, Pillow image or array, or the final result of a source that is not an image."""
        if isinstance(source, FileEntry) and source.error:
            return make_failure(source.error)
        path_or_image = os.path.join(self._base_directory, source.path) if isinstance(source, FileEntry) else source
        image = catch_unreadable(partial(preprocess_photo, model=self.model), path_or_image)
        if isinstance(source, FileEntry) and isinstance(image, NotAPicture):
            return self._score_non_image(source, str(path_or_image), image)
        return make_failure(image) if isinstance(image, Unreadable) else image

    def _score_non_image(self, entry: FileEntry, path: str, decode_error: NotAPicture) -> TaskResult:
        """Score a video. Any other file is an error only if it has an image extension or was listed explicitly."""
        file_type = get_file_type_by_name(entry.path)
        if is_video_header(read_header(path)) and file_type != "audio":
            file_type = "video"
        if file_type == "video":
            result = catch_unreadable(self._score_video, path)
            return make_failure(result) if isinstance(result, Unreadable) else result
        if file_type == "image" or entry.is_explicit:
            return make_failure(decode_error)
        return TaskResult(OTHER, {})

    def _encode_images(self, images: list[NDArray[np.uint8]]) -> list[NDArray[np.float32] | Unreadable]:
        encoder = self.model.first_encoder
        if images and isinstance(encoder, ClassicalEncoder) and self._config.device == "cuda":
            return list(encoder.encode_on_gpu(images))
        return [catch_unreadable(lambda pixels: encoder.encode(pixels, self._config), image) for image in images]

    def _score_images(self, images: list[PreprocessedImage]) -> list[TaskResult]:
        fingerprints = [compute_fingerprint(image.cropped) for image in images]
        pixels = [image.get_pixels(self.model.trims) for image in images]
        outcomes = self._encode_images(pixels)
        vectors = {index: vector for index, vector in enumerate(outcomes) if not isinstance(vector, Unreadable)}
        encoded_pixels = [pixels[index] for index in vectors]
        probabilities = iter(predict_probabilities(self.model, np.array(list(vectors.values())), encoded_pixels))
        return [
            make_failure(outcome)
            if isinstance(outcome, Unreadable)
            else TaskResult(OK, next(probabilities), fingerprint)
            for outcome, fingerprint in zip(outcomes, fingerprints, strict=True)
        ]

    def _score_video(self, path: str) -> TaskResult:
        """Score sampled frames. The video's fingerprint is that of the best frame for the model's first concept."""
        if importlib.util.find_spec("av") is None:
            return TaskResult(SKIPPED, {})
        frames = sample_frames(path, self.model.encoder.area or MAX_PIXELS, self._max_frames)
        frame_results = [(round(time, 2), self([pixels])[0]) for time, pixels in frames]
        if not frame_results:
            return make_failure("no frame can be decoded")
        successes = [(time, result) for time, result in frame_results if result.status == OK]
        if not successes:
            _, last_failure = frame_results[-1]
            return last_failure
        best_result = max((result for _, result in successes), key=_get_first_probability)
        frame_scores = [[time, result.values] for time, result in successes]
        return TaskResult(OK, {FRAMES_KEY: frame_scores}, best_result.extra)


def _get_first_probability(result: TaskResult) -> float:
    return next(iter(result.values.values()))
