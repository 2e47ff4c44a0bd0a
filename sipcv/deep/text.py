"""Frozen text encoders: SigLIP's text tower for prompts, and a multilingual sentence encoder for posts."""

import threading
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sipcv._compute.threads import map_in_threads
from sipcv.deep.devices import resolve_device, run_single_threaded
from sipcv.networks.weights import (
    cache_loader,
    compute_cached,
    get_weights_key,
    import_transformers,
    resolve_weights_directory,
)

_PROMPT_TEMPLATES = ("a photo of {}.", "{}", "a news photo showing {}.", "there is {} in this picture.")
_BACKGROUND_PROMPTS = ["a photo.", "a news photo.", "a screenshot with text."] + [
    f"a photo of {subject}."
    for subject in ("a street", "a landscape", "a room", "an object", "a building", "an animal", "a disaster")
]
_SIGLIP_TOKEN_COUNT = 64
_MAX_SENTENCE_TOKENS = 128
_BATCH_SIZE = 16
_TOKENIZER_LOCK = threading.Lock()  # A call mutates the tokenizer's padding and truncation settings.


def compute_prompt_directions(name: str, descriptions: Sequence[str], device: str = "cpu") -> NDArray[np.float32]:
    """Return each description's mean embedding minus that of generic photos.

    SigLIP handles negation poorly, so a description is contrasted with neutral prompts and not with its negation.
    """
    groups = [_expand_templates(description) for description in ["something", *descriptions]]
    groups.append(_BACKGROUND_PROMPTS)
    embeddings = embed_texts(name, list(chain.from_iterable(groups)), device)
    group_ends = np.cumsum([len(group) for group in groups])
    group_means = [group.mean(axis=0) for group in np.split(embeddings, group_ends[:-1])]
    generic_mean, *description_means, background_mean = group_means
    return np.array(description_means) - (generic_mean + background_mean) / 2


def embed_texts(name: str, texts: list[str], device: str = "cpu") -> NDArray[np.float32]:
    """Return the unit-norm embedding of each text, from the SigLIP model ``name``."""
    transformers = import_transformers()
    directory = resolve_weights_directory(name)
    torch_device = resolve_device(device)
    if not transformers.AutoConfig.from_pretrained(directory).model_type.startswith("siglip"):
        raise ValueError(f"prompts require a SigLIP model, got {name}")
    network = transformers.SiglipTextModel.from_pretrained(directory).to(torch_device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    embeddings = []
    for batch in _split_texts(texts):
        tokens = tokenizer(
            batch, padding="max_length", max_length=_SIGLIP_TOKEN_COUNT, truncation=True, return_tensors="pt"
        )
        with torch.inference_mode():
            embeddings.append(network(**tokens.to(torch_device)).pooler_output)
    return np.asarray(torch.nn.functional.normalize(torch.cat(embeddings), dim=1).cpu())


def embed_sentences(
    name: str, texts: Sequence[str], device: str, jobs: int | None, use_cache: bool
) -> NDArray[np.float32]:
    """Return the mean of each text's token embeddings, scaled to unit norm."""
    unique_texts = sorted(set(texts), key=lambda text: (_count_tokens(name, text), text))  # Minimises padding.
    embed_batch = partial(_embed_sentence_batch, name, device)
    if use_cache:
        embed_batch = partial(compute_cached, get_weights_key(name), embed_batch)
    embeddings = chain.from_iterable(map_in_threads(embed_batch, _split_texts(unique_texts), jobs))
    embedding_by_text = dict(zip(unique_texts, embeddings, strict=True))
    return np.array([embedding_by_text[text] for text in texts])


def _expand_templates(description: str) -> list[str]:
    return [template.format(description) for template in _PROMPT_TEMPLATES]


def _split_texts(texts: list[str]) -> list[list[str]]:
    return [texts[start : start + _BATCH_SIZE] for start in range(0, len(texts), _BATCH_SIZE)]


@cache_loader
def _load_sentence_encoder(name: str, device: str) -> Any:
    network = import_transformers().AutoModel.from_pretrained(resolve_weights_directory(name))
    return network.to(resolve_device(device))


@cache_loader
def _load_tokenizer(name: str) -> Any:
    return import_transformers().AutoTokenizer.from_pretrained(resolve_weights_directory(name))


def _tokenise_texts(name: str, texts: list[str], tensor_type: str | None = None) -> Any:
    tokenizer = _load_tokenizer(name)
    with _TOKENIZER_LOCK:
        return tokenizer(
            texts, padding=True, truncation=True, max_length=_MAX_SENTENCE_TOKENS, return_tensors=tensor_type
        )


def _count_tokens(name: str, text: str) -> int:
    return len(_tokenise_texts(name, [text])["input_ids"][0])


def _embed_sentence_batch(name: str, device: str, texts: list[str]) -> NDArray[np.float32]:
    network = _load_sentence_encoder(name, device)
    tokens = _tokenise_texts(name, texts, "pt").to(device)
    with run_single_threaded():
        masked_states = network(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        return torch.nn.functional.normalize(masked_states.sum(dim=1), dim=1).cpu().numpy()
