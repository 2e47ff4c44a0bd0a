"""The suites by name. This module imports no slow library, so that ``--help`` can list them."""

from typing import NamedTuple

DEFAULT_SUITE = "overview"


class Suite(NamedTuple):
    """The location of a suite's function in `sipcv.bench.suites`, and the text that describes it in ``--help``.

    ``baselines`` and ``requirements`` are empty if the suite has none.
    """

    module_name: str
    function_name: str
    uses_opencv_surf: bool = False
    description: str = ""
    baselines: str = ""
    requirements: str = ""


SUITES = {
    DEFAULT_SUITE: Suite(
        "overview",
        "benchmark_overview",
        uses_opencv_surf=True,
        description="SIFT, SURF, matching, filters, k-means and reading progressive JPEGs, in about a minute",
        baselines="OpenCV (ORB for SURF), NumPy, scikit-learn, Pillow, simplejpeg; OpenCV's SURF with --peer",
    ),
    "sip": Suite(
        "sip",
        "benchmark_spiral_operations",
        description="Conversion to and from the spiral layout, float32 correlation, and dense SIPF",
        baselines="NumPy indexing, SciPy, cv2.filter2D",
    ),
    "filters": Suite(
        "sip",
        "benchmark_filters",
        description="Filters and pyramids on uint8 images of three sizes, including both conversions",
        baselines="the plain OpenCV calls",
    ),
    "sift": Suite(
        "matching",
        "benchmark_sift",
        description="SIFT from 128×128 to 24 MP, and the agreement of its features with the baseline's",
        baselines="OpenCV's SIFT",
    ),
    "match": Suite(
        "matching",
        "benchmark_matchers",
        uses_opencv_surf=True,
        description="Matching of SIFT and SURF descriptors, and two photos to a homography",
        baselines="NumPy's matrix product, BFMatcher, FLANN; faiss if installed; OpenCV's SURF with --peer",
    ),
    "others": Suite(
        "public_api",
        "benchmark_public_api",
        description="The public functions and estimators that no other suite times",
        baselines="OpenCV, NumPy, scikit-learn",
    ),
    "features": Suite(
        "features",
        "benchmark_stages",
        uses_opencv_surf=True,
        description="SURF and SIPF by stage, and SURF with a limit on the keypoint count",
        baselines="ORB at equal keypoint counts; OpenCV's SURF with --peer; mahotas if installed",
    ),
    "sizes": Suite(
        "features",
        "benchmark_image_sizes",
        uses_opencv_surf=True,
        description="SURF and SIPF per megapixel, from 64×64 to 50 MP",
        baselines="OpenCV's SURF with --peer",
    ),
    "matching": Suite(
        "matching",
        "benchmark_match_accuracy",
        uses_opencv_surf=True,
        description="The number of correct SURF matches under rotation, scale, tilt, blur and recompression",
        baselines="OpenCV's SURF with --peer",
    ),
    "words": Suite(
        "bow",
        "benchmark_codebooks",
        description="k-means with its inertia, word histograms and Fisher vectors",
        baselines="scikit-learn; faiss if installed",
    ),
    "score": Suite(
        "photos",
        "benchmark_scoring",
        uses_opencv_surf=True,
        description="Scoring up to 2,000 photos with each model on all cores, and start-up",
        baselines="OpenCV's SURF and an SVM with --peer",
    ),
    "feed": Suite(
        "photos",
        "benchmark_feed",
        uses_opencv_surf=True,
        description="Ranking and speed on a feed with 3% floods, on all cores",
        baselines="MobileNetV3 with the deep and dev extras; OpenCV's SURF and an SVM with --peer",
        requirements="--labels",
    ),
    "posted": Suite(
        "photos",
        "benchmark_posted_files",
        description="Scoring 3,000 unmodified copies of the files in --photos, on all cores",
        baselines="MobileNetV3 with the deep and dev extras",
    ),
    "files": Suite(
        "photos",
        "benchmark_file_formats",
        uses_opencv_surf=True,
        description="Scoring JPEG files up to 50 MP and PNG files, on all cores",
        baselines="OpenCV's SURF and an SVM with --peer",
    ),
    "passability": Suite(
        "passability",
        "benchmark_classifiers",
        description="The road passability classifiers on 10,000 pairs of points",
        baselines="NumPy and scikit-learn",
    ),
    "water": Suite(
        "water",
        "benchmark_water_mapping",
        description="Water mapping on a 10,980×10,980 tile on all cores, and the time to only read its bands",
        requirements="the geo extra",
    ),
    "roads": Suite(
        "passability",
        "benchmark_road_network",
        description="`passability predict` and `access` on a synthetic road network",
        baselines="a GeoPandas overlay, NetworkX",
        requirements="the test extra",
    ),
    "gpu": Suite(
        "gpu",
        "benchmark_gpu",
        description="Photos per second on CUDA, and the agreement of its results with the CPU's",
        baselines="sipcv on all cores",
        requirements="an NVIDIA GPU, and the cuda12 or cuda13 extra",
    ),
    "paper": Suite(
        "paper",
        "run_paper_experiments",
        description="The accuracy and timing experiments of Jing et al. (2016)",
        requirements="--labels",
    ),
}
