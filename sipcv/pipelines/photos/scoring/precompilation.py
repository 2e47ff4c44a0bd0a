"""The kernels that a second process compiles during the first scoring run."""

from contextlib import AbstractContextManager, nullcontext

import numba
from numba import float32, float64, int64, intp, types, uint8

from sipcv._compute.background_compilation import Signatures, compile_in_background
from sipcv._compute.threads import get_thread_count
from sipcv.networks._native.steps import STEP


def precompile_kernels(jobs: int | None) -> AbstractContextManager[None]:
    """Return a context that compiles on a second core if kernels are not cached and ``jobs`` allows two cores."""
    if min(get_thread_count(jobs), get_thread_count(None)) < 2:
        return nullcontext()
    return compile_in_background(get_signatures())


def get_signatures() -> Signatures:
    """Return the kernels of the default model's later stages. The scoring process compiles the earlier stages.

    The last kernel is needed only for photos with a border, which also make the scoring process compile another.
    """
    vector = float32[::1]
    matrix = float32[:, ::1]
    steps = numba.from_dtype(STEP)[::1]
    pixels = types.Array(uint8, 3, "C", readonly=True)
    merge_signature = (intp[:, :, ::1], pixels, types.UniTuple(uint8[:, ::1], 2), int64, float64)
    return {
        "sipcv.bow.fisher_kernels:accumulate_statistics": (matrix, int64[::1], int64, matrix, matrix, float32, int64),
        "sipcv.bow.fisher_kernels:compute_normalised_gradients": (matrix, float32[:, :, ::1], matrix, matrix, float32),
        "sipcv.networks._native.kernels:run_steps": (uint8[:, :, ::1], vector, steps, int64[::1], vector, *[int64] * 3),
        "sipcv.bow.linear_margins:compute_linear_margins": (matrix, matrix, vector, float64),
        "sipcv.retrieval.duplicates:_compare_neighbours": (matrix, intp[::1], intp[:, ::1], matrix),
        "sipcv.retrieval.duplicates:_merge_duplicates": (pixels, intp[:, ::1]),
        "sipcv.features.border_detection:_merge_content_blocks": merge_signature,
    }
