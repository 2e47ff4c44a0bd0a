"""Local features. Every extractor takes an image and returns ``(keypoints, descriptors)``."""

from sipcv.features._sift import sift
from sipcv.features._sipf import SIPF_MATRIX, sipf
from sipcv.features._surf import surf
from sipcv.features.batches import extract_all
from sipcv.features.colour import local_colour
from sipcv.features.dense import dense_sipf
from sipcv.features.histograms import patch_histograms
from sipcv.features.keypoints import KEYPOINT

__all__ = [
    "KEYPOINT",
    "SIPF_MATRIX",
    "dense_sipf",
    "extract_all",
    "local_colour",
    "patch_histograms",
    "sift",
    "sipf",
    "surf",
]
