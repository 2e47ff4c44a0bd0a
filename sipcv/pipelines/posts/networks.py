"""Training and inference for the published post networks. This module imports Torch."""

import copy
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.image_conversion import resize_to_square
from sipcv._compute.threads import map_in_threads
from sipcv.deep.backbones import Backbone, create_backbone
from sipcv.deep.devices import compute_probabilities, resolve_device
from sipcv.deep.post_networks import (
    FIRST_WORD_TOKEN,
    PADDING_TOKEN,
    UNKNOWN_TOKEN,
    InceptionBiLstm,
    ResNetClassifier,
    augment_images,
    compute_frozen_feature_maps,
)
from sipcv.deep.training import Trainer, TrainingStage, compute_cross_entropy, sample_balanced, split_batches, torch
from sipcv.io.media.image import read_image
from sipcv.io.storage.checkpoints import Checkpoint, load_tensors, to_tensors
from sipcv.io.tables.posts import read_word_vectors
from sipcv.networks.weights import compute_cached
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import select_validation_rows
from sipcv.pipelines.posts.config import PostTrainingConfig
from sipcv.pipelines.posts.dataset import PostDataset
from sipcv.pipelines.posts.model import MAX_VOCABULARY_SIZE, BiLstmModel, ResNetModel

INCEPTION = "timm/inception_v3.tv_in1k"
RESNET = "timm/resnet50.a1_in1k"
MAX_TRAINING_PHOTOS = 30_000
"""Training keeps about 0.25 MB per photo in memory."""

_BATCH_SIZE = 32
_MAX_TOKENS = 150
_DEFAULT_EMBEDDING_LENGTH = 100
_DEFAULT_BILSTM_EPOCHS = 30
_RESNET_HEAD_EPOCHS = 20
_DEFAULT_RESNET_EPOCHS = 6

LogitsFunction = Callable[[NDArray[np.intp]], torch.Tensor]
"""Runs a network on the posts at the given indices."""


def predict_with_network(
    model: BiLstmModel | ResNetModel, posts: PostDataset, config: ExecutionConfig
) -> NDArray[np.float64]:
    """Return the class probabilities, of shape (n_posts, n_classes)."""
    if isinstance(model, BiLstmModel):
        batch_logits = _run_bilstm(model, posts, config)
    else:
        batch_logits = _run_resnet(model, posts, config)
    return compute_probabilities(torch.cat(batch_logits)).cpu().numpy()


def train_network(
    posts: PostDataset, training_config: PostTrainingConfig, config: ExecutionConfig, checkpoint: Checkpoint | None
) -> BiLstmModel | ResNetModel:
    photo_count = posts.has_modality("photo").sum()
    if photo_count > MAX_TRAINING_PHOTOS:
        raise ValueError(
            f"`method` {training_config.method} trains on at most {MAX_TRAINING_PHOTOS:,} photos, got {photo_count:,}"
        )
    torch.manual_seed(config.seed)
    if training_config.method == "resnet50":
        return _train_resnet(posts, training_config, config, checkpoint)
    return _train_bilstm(posts, training_config, config, checkpoint)


def _run_bilstm(model: BiLstmModel, posts: PostDataset, config: ExecutionConfig) -> list[torch.Tensor]:
    network, backbone = _create_bilstm(model, config.device)
    load_tensors(network, model.tensors)
    batch_logits = []
    for batch in split_batches(np.arange(len(posts)), _BATCH_SIZE):
        compute_logits = _make_logits_function(model, network, backbone, posts.select_rows(batch), config)
        with torch.no_grad():
            batch_logits.append(compute_logits(np.arange(len(batch))))
    return batch_logits


def _run_resnet(model: ResNetModel, posts: PostDataset, config: ExecutionConfig) -> list[torch.Tensor]:
    network, backbone = _create_resnet(model, config.device)
    load_tensors(network, model.tensors)
    batch_logits = []
    for batch in split_batches(np.arange(len(posts)), _BATCH_SIZE):
        images = _read_square_images(posts.paths[batch], backbone.image_size, model.centre_crop, config.jobs)
        with torch.no_grad():
            batch_logits.append(network(backbone.to_input_tensor(images)))
    return batch_logits


def _train_bilstm(
    posts: PostDataset, training_config: PostTrainingConfig, config: ExecutionConfig, checkpoint: Checkpoint | None
) -> BiLstmModel:
    """Find the epoch count by early stopping on a 20% validation split, then retrain on all posts from the start."""
    model, word_vectors = _build_bilstm_model(posts, training_config)
    network, backbone = _create_bilstm(model, config.device)
    for token, word in enumerate(model.vocabulary, FIRST_WORD_TOKEN):
        if network.words and word in word_vectors:
            network.words.weight.data[token] = torch.from_numpy(word_vectors[word])
    compute_logits = _make_logits_function(model, network, backbone, posts, config.enable_caching())
    initial_weights = copy.deepcopy(network.state_dict())
    is_validation = select_validation_rows(posts.labels, posts.groups, config.seed)

    def iter_losses(indices: NDArray[np.intp], rng: np.random.Generator, _progress: float) -> Iterator[torch.Tensor]:
        for batch in split_batches(rng.permutation(indices), _BATCH_SIZE):
            yield compute_cross_entropy(compute_logits(batch), posts.labels[batch])

    def compute_validation_loss() -> float:
        batches = split_batches(np.flatnonzero(is_validation), _BATCH_SIZE)
        logits = torch.cat([compute_logits(batch) for batch in batches])
        return float(compute_cross_entropy(logits, posts.labels[is_validation]))

    def create_optimiser() -> torch.optim.Optimizer:
        return torch.optim.RMSprop(network.parameters(), lr=0.001, alpha=0.9)

    trainer = Trainer(network, config.seed, checkpoint)
    search_stage = TrainingStage(
        name="search",
        epochs=training_config.epochs or _DEFAULT_BILSTM_EPOCHS,
        create_optimiser=create_optimiser,
        iter_losses=partial(iter_losses, np.flatnonzero(~is_validation)),
        validate=compute_validation_loss,
        early_stopping_epochs=2,
    )
    best_epoch = trainer.run_stage(search_stage)
    final_stage = TrainingStage(
        name="final",
        epochs=best_epoch,
        create_optimiser=create_optimiser,
        iter_losses=partial(iter_losses, np.arange(len(posts))),
        prepare=partial(network.load_state_dict, initial_weights),
    )
    trainer.run_stage(final_stage)
    return replace(model, tensors=to_tensors(network))


def _train_resnet(
    posts: PostDataset, training_config: PostTrainingConfig, config: ExecutionConfig, checkpoint: Checkpoint | None
) -> ResNetModel:
    """Train the head on frozen features, then fine-tune all layers on rotated and flipped photos."""
    model = ResNetModel(len(posts.classes), training_config.centre_crop)
    network, backbone = _create_resnet(model, config.device)
    images = _read_square_images(posts.paths, backbone.image_size, model.centre_crop, config.jobs)
    indices = np.arange(len(posts))

    @cache
    @torch.no_grad()
    def compute_frozen_features() -> torch.Tensor:
        network.trunk.eval()
        batches = split_batches(indices, _BATCH_SIZE)
        return torch.cat([network.trunk(backbone.to_input_tensor(images[batch])) for batch in batches])

    def iter_head_losses(rng: np.random.Generator, _progress: float) -> Iterator[torch.Tensor]:
        for batch in split_batches(sample_balanced(indices, posts.labels, rng), _BATCH_SIZE):
            yield compute_cross_entropy(network.head(compute_frozen_features()[batch]), posts.labels[batch])

    def iter_fine_tuning_losses(rng: np.random.Generator, _progress: float) -> Iterator[torch.Tensor]:
        for batch in split_batches(sample_balanced(indices, posts.labels, rng), _BATCH_SIZE):
            inputs = augment_images(backbone.to_input_tensor(images[batch]))
            logits = network(inputs.contiguous(memory_format=torch.channels_last))
            yield compute_cross_entropy(logits, posts.labels[batch])

    head_stage = TrainingStage(
        name="head",
        epochs=_RESNET_HEAD_EPOCHS,
        create_optimiser=lambda: torch.optim.Adam(network.head.parameters(), lr=1e-3),
        iter_losses=iter_head_losses,
    )
    fine_tuning_stage = TrainingStage(
        name="whole network",
        epochs=training_config.epochs or _DEFAULT_RESNET_EPOCHS,
        create_optimiser=lambda: torch.optim.Adam(network.parameters(), lr=1e-4),
        iter_losses=iter_fine_tuning_losses,
    )
    trainer = Trainer(network, config.seed, checkpoint)
    trainer.run_stage(head_stage)
    trainer.run_stage(fine_tuning_stage)
    return replace(model, tensors=to_tensors(network))


def _build_bilstm_model(
    posts: PostDataset, training_config: PostTrainingConfig
) -> tuple[BiLstmModel, dict[str, NDArray[np.float32]]]:
    """Return a model without weights, and the pretrained word vectors.

    The vocabulary contains the words that occur more than once or have a pretrained vector.
    """
    word_counts: Counter[str] = Counter()
    for text in posts.texts:
        word_counts.update(_split_words(text))
    word_vectors = {}
    embedding_length = _DEFAULT_EMBEDDING_LENGTH if word_counts else 0
    if training_config.vectors and word_counts:
        word_vectors = read_word_vectors(Path(training_config.vectors), word_counts)
        embedding_length = len(next(iter(word_vectors.values())))
    frequent_words = word_counts.most_common(MAX_VOCABULARY_SIZE)
    vocabulary = tuple(word for word, count in frequent_words if count > 1 or word in word_vectors)
    uses_photos = bool(posts.has_modality("photo").any())
    return BiLstmModel(len(posts.classes), uses_photos, vocabulary, embedding_length), word_vectors


def _create_bilstm(model: BiLstmModel, device: str) -> tuple[InceptionBiLstm, Backbone | None]:
    backbone = create_backbone(INCEPTION, device) if model.uses_photos else None
    network = InceptionBiLstm(backbone, len(model.vocabulary), model.embedding_length, model.class_count)
    return network.to(resolve_device(device)), backbone


def _create_resnet(model: ResNetModel, device: str) -> tuple[ResNetClassifier, Backbone]:
    backbone = create_backbone(RESNET, device)
    return ResNetClassifier(backbone, model.class_count).to(backbone.device), backbone


def _make_logits_function(
    model: BiLstmModel, network: InceptionBiLstm, backbone: Backbone | None, posts: PostDataset, config: ExecutionConfig
) -> LogitsFunction:
    """Tokenise the texts and run the frozen layers once per photo, and return a function for the remaining layers."""

    def compute_feature_maps(path: str) -> NDArray[np.float16] | None:
        if not (path and backbone):
            return None
        image = _read_square_image(path, backbone.image_size, centre_crop=False)
        compute = partial(compute_frozen_feature_maps, backbone)
        return compute_cached(f"{backbone.cache_key} maps", compute, image) if config.use_cache else compute(image)

    feature_maps = list(map_in_threads(compute_feature_maps, posts.paths, config.jobs))
    tokens_by_word = {word: token for token, word in enumerate(model.vocabulary, FIRST_WORD_TOKEN)}
    sequences = [_tokenise_text(text, tokens_by_word) for text in posts.texts]

    def compute_logits(indices: NDArray[np.intp]) -> torch.Tensor:
        batch_maps = [feature_maps[index] for index in indices]
        has_photo = torch.tensor([maps is not None for maps in batch_maps])
        photo_maps = torch.as_tensor(np.array([maps for maps in batch_maps if maps is not None]))
        tokens = torch.nn.utils.rnn.pad_sequence([sequences[index] for index in indices], batch_first=True)
        return network(photo_maps.to(config.device), has_photo.to(config.device), tokens.to(config.device))

    return compute_logits


def _split_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())[:_MAX_TOKENS]


def _tokenise_text(text: str, tokens_by_word: dict[str, int]) -> torch.Tensor:
    tokens = [tokens_by_word.get(word, UNKNOWN_TOKEN) for word in _split_words(text)]
    return torch.tensor(tokens or [PADDING_TOKEN])


def _read_square_images(
    paths: Iterable[str], image_size: int, centre_crop: bool, jobs: int | None
) -> NDArray[np.uint8]:
    read_square = partial(_read_square_image, image_size=image_size, centre_crop=centre_crop)
    return np.array(list(map_in_threads(read_square, paths, jobs)))


def _read_square_image(path: str, image_size: int, centre_crop: bool) -> NDArray[np.uint8]:
    pixels = read_image(path, area=2 * image_size * image_size)
    if centre_crop:
        height, width = pixels.shape[:2]
        crop_size = min(height, width)
        top, left = (height - crop_size) // 2, (width - crop_size) // 2
        pixels = pixels[top : top + crop_size, left : left + crop_size]
    return resize_to_square(pixels, image_size)
