"""k-means, word histograms and Fisher vectors on one thread, compared with scikit-learn and faiss."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.mixture import GaussianMixture

from sipcv import bow, features
from sipcv.bench.baselines.faiss_import import import_faiss
from sipcv.bench.context import SuiteContext
from sipcv.bench.suites.matching import collect_descriptors
from sipcv.bench.timing import SIPCV, Measure, Tools


def benchmark_codebooks(context: SuiteContext) -> Iterator[Measure]:
    """Time fitting a codebook and encoding one photo's descriptors, and report each codebook's inertia."""
    sample_count = 4000 if context.smoke_test else 200_000
    word_count = 20 if context.smoke_test else 500
    samples = sample_descriptors(context.photos, sample_count)
    faiss = import_faiss()
    histogram = bow.WordHistogram(word_count)
    kmeans = KMeans(word_count, random_state=0)
    centres: dict[str, Any] = {}

    def fit_with_faiss() -> Any:
        faiss_kmeans = faiss.Kmeans(samples.shape[1], word_count, seed=0)
        faiss_kmeans.train(samples)
        return faiss_kmeans.centroids

    def store_centres(tool: str, fit: Callable[[], object]) -> None:
        centres[tool] = fit()

    fit_functions: Tools = {
        SIPCV: lambda: histogram.fit(samples).cluster_centers_,
        "scikit-learn KMeans": lambda: kmeans.fit(samples).cluster_centers_,
        "MiniBatchKMeans": lambda: MiniBatchKMeans(word_count, random_state=0).fit(samples).cluster_centers_,
    }
    if faiss:
        fit_functions["faiss"] = fit_with_faiss
    task = f"{word_count} words from {sample_count:,} SIPF"
    tools: Tools = {tool: partial(store_centres, tool, fit) for tool, fit in fit_functions.items()}
    yield from context.time_tools(task, tools, min_rounds=1, warm_up=[tools[SIPCV]])
    for tool, tool_centres in centres.items():
        yield Measure(task, tool, compute_inertia(samples, tool_centres), "inertia")

    descriptors = samples[:5000]
    tools = {
        SIPCV: lambda: histogram.transform([descriptors]),
        "scikit-learn KMeans": lambda: np.bincount(kmeans.predict(descriptors), minlength=word_count),
    }
    if faiss:
        index = faiss.IndexFlatL2(samples.shape[1])
        index.add(centres["faiss"])
        tools["faiss"] = lambda: np.bincount(index.search(descriptors, 1)[1][:, 0], minlength=word_count)
    yield from context.time_tools(f"histogram of {len(descriptors):,}", tools)

    fisher = bow.FisherVector(max_samples=20_000).fit(samples)
    mixture = GaussianMixture(64, covariance_type="diag", tol=1, random_state=0).fit(samples[:20_000])
    tools = {
        SIPCV: lambda: fisher.transform([descriptors]),
        "scikit-learn mixture": lambda: mixture.predict_proba(descriptors).T @ np.hstack([descriptors, descriptors**2]),
    }
    yield from context.time_tools(f"Fisher vector of {len(descriptors):,}", tools)


def sample_descriptors(photos: list[NDArray[np.uint8]], sample_count: int) -> NDArray[np.float32]:
    """Return ``sample_count`` upright SIPF descriptors of ``photos`` and their rotated copies, in random order."""
    descriptors = collect_descriptors(partial(features.sipf, upright=True), photos, sample_count)
    return np.random.default_rng(0).permutation(descriptors)


def compute_inertia(samples: NDArray[np.float32], centres: NDArray[Any]) -> float:
    """Return the sum of the squared distances from ``samples`` to their nearest centres."""
    _, distances = pairwise_distances_argmin_min(samples, centres)
    return float(np.square(distances).sum())
