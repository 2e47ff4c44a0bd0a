"""The kernels that are compiled in the background are those that scoring calls."""

import pkgutil

import numpy as np
from helpers import CHINA

from sipcv._compute.jit import cache_miss_callbacks
from sipcv.pipelines.photos import score
from sipcv.pipelines.photos.scoring.precompilation import get_signatures, precompile_kernels


def test_signatures_are_those_of_default_model():
    letterboxed = np.pad(CHINA, ((90, 90), (0, 0), (0, 0)))
    score([CHINA, CHINA[5:], letterboxed], jobs=1)
    for name, signature in get_signatures().items():
        assert signature in pkgutil.resolve_name(name).signatures, name


def test_one_job_starts_no_process():
    with precompile_kernels(1):
        assert cache_miss_callbacks == []
