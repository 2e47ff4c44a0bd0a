"""sipcv's Gaussian mixture, linear SVM and matrix product, compared with scikit-learn and BLAS.

python -m benchmarks.performance.own_code DATA [-o results.json]
"""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from numba import njit
from sklearn.mixture import GaussianMixture
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import sipcv
from benchmarks.output import create_parser, report_results
from sipcv._compute.matmul import apply_affine
from sipcv.bench.timing import SIPCV, Measure, Tools, time_tools
from sipcv.bow.fisher import fit_fisher_codebook
from sipcv.bow.linear_solver import fit_linear_svm
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.training.dataset import read_labels
from sipcv.pipelines.photos.training.extraction import encode_photos


@njit
def multiply_with_sipcv(rows, matrix, out):
    apply_affine(rows, 0, len(rows), 0, matrix, out)


@njit
def multiply_with_blas(rows, matrix, out):
    np.dot(rows, matrix, out)


def compile_blockwise(multiply):
    """Return a kernel that applies ``multiply`` to consecutive blocks of ``len(out)`` rows."""

    @njit
    def multiply_blocks(rows, matrix, out):
        for start in range(0, len(rows), len(out)):
            multiply(rows[start : start + len(out)], matrix, out)

    return multiply_blocks


def benchmark_mixture(samples, projected, codebook):
    baseline = GaussianMixture(64, covariance_type="diag", max_iter=12, tol=0, random_state=0)
    tools: Tools = {
        SIPCV: lambda: fit_fisher_codebook(samples, 64, 48, 0, 1),
        "scikit-learn": lambda: baseline.fit(projected),
    }
    yield from time_tools(f"64 Gaussians, {len(samples):,} descriptors, 12 rounds", tools)
    yield Measure("log-likelihood", "scikit-learn", float(baseline.score(projected)), "")
    # scikit-learn also evaluates sipcv's parameters, so that the two log-likelihoods are comparable.
    baseline.weights_ = codebook.priors
    baseline.means_ = codebook.means
    baseline.precisions_cholesky_ = codebook.variances**-0.5
    yield Measure("log-likelihood", SIPCV, float(baseline.score(projected)), "")


def benchmark_linear_svm(photos, encoder):
    encoded = encode_photos(photos, encoder, ExecutionConfig(), recompress=False)
    vectors = encoded.vectors
    targets = 2 * encoded.photos.labels["flood"] - 1
    baseline = LinearSVC(C=0.7 / vectors.var(axis=0).sum(), dual=True, tol=0.01, random_state=0)
    fit_svm = partial(fit_linear_svm, vectors, targets, np.full(len(targets), 0.7))
    tools: Tools = {SIPCV: fit_svm, "scikit-learn": partial(baseline.fit, vectors, targets)}
    yield from time_tools(f"linear SVM, {len(vectors):,} × {vectors.shape[1]:,}", tools)
    correlation = np.corrcoef(fit_svm().decision_function(vectors), baseline.decision_function(vectors))[0, 1]
    yield Measure("correlation of the two SVMs' margins", SIPCV, float(correlation), "")


def benchmark_matrix_product(projected):
    rows = np.resize(projected, (1536, 96))
    matrix = np.random.default_rng(0).random((97, 64), np.float32)  # The last row is the bias.
    block_output = np.empty((24, 64), np.float32)
    full_output = np.empty((1536, 64), np.float32)
    tools: Tools = {
        SIPCV: partial(compile_blockwise(multiply_with_sipcv), rows, matrix, block_output),
        "BLAS, in blocks of 24": partial(compile_blockwise(multiply_with_blas), rows, matrix[:-1], block_output),
        "BLAS, at once": partial(np.matmul, rows, matrix[:-1], full_output),
    }
    return time_tools("one photo's likelihoods, 1,536 × 96 × 64", tools)


def sample_descriptors(files, encoder):
    samples = []
    for file in files:
        first_level = encoder.extract_descriptors(sipcv.read_image(file))[0]
        samples.append(first_level.descriptors[::12, :74])
    return np.concatenate(samples)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    encoder = sipcv.load_model("classical").encoder
    photos = read_labels(options.data / "photos" / "labels.csv", ["flood"], "train", "train")
    samples = sample_descriptors(photos.files[:1000], encoder)
    codebook = fit_fisher_codebook(samples, 64, 48, 0, 1)
    projected = (samples - codebook.pca_mean) @ codebook.pca_axes
    measures = [
        *benchmark_mixture(samples, projected, codebook),
        *benchmark_linear_svm(photos, encoder),
        *benchmark_matrix_product(projected),
    ]
    report_results({"own_code": measures}, "performance.own_code DATA", options.output)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
