"""Reduction of an overlay to one verdict per road, with its reason, source and time."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.io.provenance import describe_source, format_time
from sipcv.io.vector.layer import Columns
from sipcv.pipelines.passability.roads.evidence import PASSABLE, VERDICTS_BY_SEVERITY, Observation, Overlay
from sipcv.pipelines.passability.roads.linear_referencing import Roads

SUMMARY_COLUMNS = ("verdict", "reason", "source", "source_time")
_MAX_LISTED_SOURCES = 5


def summarise_overlay(roads: Roads, overlay: Overlay) -> Columns:
    """Return `SUMMARY_COLUMNS`, with one cell for each road."""
    return summarise_routes(
        roads.route_indices[overlay.intervals.line], overlay.observation_indices, overlay.observations
    )


def summarise_routes(
    route_indices: NDArray[np.intp], observation_indices: NDArray[np.intp], observations: Sequence[Observation]
) -> Columns:
    """Return `SUMMARY_COLUMNS` for pairs of a route and an observation. Every route has at least one pair."""
    observation_count = len(observations)
    keys = np.sort(route_indices * observation_count + observation_indices)
    route_indices, observation_indices = np.divmod(keys[np.diff(keys, prepend=-1) > 0], observation_count)
    starts = np.searchsorted(route_indices, np.arange(route_indices[-1] + 2))

    @cache
    def summarise_indices(*indices: int) -> tuple[Any, ...]:
        return _summarise_observations([observations[index] for index in indices])

    # Most roads have a single observation, and need only a table look-up.
    table = np.array(list(map(summarise_indices, range(observation_count))), object)
    cells = table[observation_indices[starts[:-1]]]
    mixed_routes = np.flatnonzero(np.diff(starts) > 1)
    if len(mixed_routes):
        indices = observation_indices.tolist()
        bounds = zip(starts[mixed_routes].tolist(), starts[mixed_routes + 1].tolist(), strict=True)
        cells[mixed_routes] = [summarise_indices(*indices[start:end]) for start, end in bounds]
    return dict(zip(SUMMARY_COLUMNS, cells.T.tolist(), strict=True))


def _summarise_observations(observations: Sequence[Observation]) -> tuple[str, str | None, str | None, str | None]:
    """Return the worst verdict, every reason, and the sources and time of the observations with that verdict.

    A road is only as passable as its oldest evidence shows, whereas the newest evidence dates any other verdict.
    """
    verdict = max((observation.verdict for observation in observations), key=VERDICTS_BY_SEVERITY.index)
    deciding = [observation for observation in observations if observation.verdict == verdict]
    reasons = dict.fromkeys(observation.reason for observation in (*deciding, *observations) if observation.reason)
    names = list(dict.fromkeys(describe_source(item.source, include_time=False) for item in deciding if item.source))
    if len(names) > _MAX_LISTED_SOURCES:
        names[_MAX_LISTED_SOURCES:] = [f"{len(names) - _MAX_LISTED_SOURCES} more"]

    dated = sorted((item for item in deciding if not math.isnan(item.timestamp)), key=lambda item: item.timestamp)
    time_text = None
    if dated:
        source = dated[0].source if verdict == PASSABLE else dated[-1].source
        time_text = format_time(source.time) if source and source.time else None
    return verdict, "; ".join(reasons) or None, "; ".join(names) or None, time_text
