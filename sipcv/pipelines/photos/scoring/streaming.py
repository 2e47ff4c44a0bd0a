"""`sipcv.score`, which streams its inputs, returns rows in input order and writes no file."""

import os
from collections.abc import Iterator

from sipcv._types import FilePath
from sipcv.io.files.archives import close_archives
from sipcv.io.files.discovery import find_files
from sipcv.io.tables.writers import Row, Rows
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.sources import PhotoInputs, Source, to_input_iterable
from sipcv.pipelines.options import Device, RepeatedOption, to_list, validate_options
from sipcv.pipelines.photos.model.photo_model import PhotoModelLike
from sipcv.pipelines.photos.scoring.core import score_sources
from sipcv.pipelines.photos.scoring.plan import plan_scoring
from sipcv.pipelines.photos.scoring.ranking import rank_rows
from sipcv.pipelines.photos.scoring.rows import add_geotags, build_columns


@validate_options
def score(
    paths_or_arrays: PhotoInputs,
    model: PhotoModelLike = None,
    *,
    prompts: RepeatedOption = (),
    rerank: int | None = None,
    concepts: FilePath | None = None,
    sort: str | None = None,
    gps: bool = False,
    n_jobs: int | None = -1,
    device: Device = "cpu",
) -> list[Row]:
    """Score photos for each concept of a model, in input order. To select rows or write files, use ``photos.score``.

    Parameters
    ----------
    paths_or_arrays : path, image, or iterable of paths and images
        Files, directories, Pillow images, and arrays of shape (height, width) or (height, width, 3) in RGB order.
        A 4-D array is a batch. A generator is consumed lazily, and its images are retained only with ``rerank``.
    model : {"default", "classical", "sift", "deep"}, PhotoModel or path, default=None
        None selects "deep" if there are ``prompts`` and no ``rerank``, and "default" otherwise.
    prompts : str or sequence of str, default=()
        Additional concepts, each as "name=a description", which the deep model scores without labels.
    rerank : int, default=None
        Rescore this many of the best photos with the deep model. The ``model`` key of a row names the model used.
    concepts : path, default=None
        A TOML file of concepts derived from others.
    sort : str, default=None
        Rank by this concept, with unscored rows last. None preserves the input order.
    gps : bool, default=False
        Add ``latitude``, ``longitude`` and ``time`` from EXIF.
    n_jobs : int or None, default=-1
        The number of threads; -1 uses all cores. Scores do not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        The device on which features are computed.

    Returns
    -------
    list of dict
        One row per image: ``file`` (None for an in-memory image), ``status``, a probability per concept, ``group``
        (shared by near-duplicates) and ``error``. The probabilities are None unless the status is "ok".

    Raises
    ------
    ValueError
        If an option, the model file or the concept file is invalid. An unreadable file yields a row with an ``error``.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> flower, blank = score([load_sample_image("flower.jpg"), np.zeros((99, 99))])
    >>> flower["status"], flower["flood"] < 0.5, blank["status"], blank["flood"]
    ('ok', True, 'blank', None)
    """
    config = ExecutionConfig(jobs=n_jobs, device=device)
    plan = plan_scoring(model, to_list(prompts), rerank, concepts, sort, config)
    result = score_sources(_iter_sources(paths_or_arrays), plan, config)
    rows = [item.row for item in result.items if item.row]
    rows = list(Rows(rows, build_columns(plan, rows)))  # Gives every row the same keys.
    if gps:
        add_geotags(rows, n_jobs)
    close_archives()
    return rank_rows(rows, plan.sort_concept) if sort else rows


def _iter_sources(inputs: PhotoInputs) -> Iterator[Source]:
    for path_or_image in to_input_iterable(inputs):
        if isinstance(path_or_image, str | os.PathLike):
            yield from find_files([path_or_image])
        else:
            yield path_or_image
