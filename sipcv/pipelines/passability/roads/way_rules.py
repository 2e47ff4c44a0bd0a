"""Rules that derive from a way's tags whether it is a bridge, and who can use it."""

import ast
import json
import logging
import re
from collections import Counter
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv.io.vector.layer import Columns, find_column
from sipcv.pipelines.passability.roads import tag_tables as tables
from sipcv.pipelines.passability.roads.tags import Tags, group_by_tags, normalise_value, split_values

_STATES = tables.DESTROYED_STATES | tables.CLOSED_STATES
_RECOGNISED_CLASSES = (
    tables.ROAD_CLASSES | tables.TRACK_CLASSES | tables.FOOTPATH_CLASSES | tables.NON_ROAD_CLASSES | _STATES
)
_RECOGNISED_BRIDGE_VALUES = tables.SEPARATED_BRIDGE_VALUES | tables.LOW_BRIDGE_VALUES | tables.FALSE_VALUES | _STATES
_RECOGNISED_ACCESS_VALUES = tables.OPEN_ACCESS_VALUES | tables.LIMITED_ACCESS_VALUES | tables.CLOSED_ACCESS_VALUES
_NEGATIVE_VALUES = tables.FALSE_VALUES | {"", "unknown"}
_ID_COLUMNS = ("osmid", "osm_id", "@id", "full_id")
_ID_KEY = "sipcv_id_count"  # A synthetic tag: the number of OpenStreetMap ways that a feature consists of.
_KEYS = (
    _ID_KEY,
    *tables.OSM_CLASS_KEYS,
    *tables.GENERIC_CLASS_KEYS,
    *tables.OSM_NON_ROAD_KEYS,
    *tables.NON_ROAD_CLASS_KEYS,
    *tables.STATE_KEYS,
    *tables.FLOODABLE_KEYS,
    *tables.VEHICLE_ACCESS_KEYS,
    *tables.FOOT_ACCESS_KEYS,
    *sorted(_STATES),
    *(f"{state}:{key}" for key in ("highway", "bridge") for state in sorted(_STATES)),
    "bridge:structure",
    "layer",
    "smoothness",
    "road_flags",
    "access_restrictions",
)
_ID_PATTERN = re.compile(r"(?<!\w)[a-z]?\d[\d.e+]*")
_NONZERO_LAYER_PATTERN = re.compile(r"[+-]?[1-9](\.0)?")
_MAX_LOGGED_VALUES = 5


class WayClass(IntEnum):
    """In order of preference. A feature that merges several ways has the last of their classes."""

    ROAD = 0
    TRACK = 1
    FOOTPATH = 2
    CLOSED = 3
    NON_ROAD = 4


WAY_DTYPE = np.dtype(
    [
        ("vehicle_class", np.int8),  # A `WayClass`.
        ("is_walkable", bool),
        ("is_destroyed", bool),
        ("is_bridge", bool),  # A bridge from end to end.
        ("is_partial_bridge", bool),  # A bridge along a part whose position is not known.
        ("is_grade_separated", bool),
        ("has_nonzero_layer", bool),
    ]
)


class _Structure(NamedTuple):
    is_bridge: bool
    is_partial_bridge: bool
    is_grade_separated: bool


def classify_ways(columns: Columns, feature_count: int) -> NDArray[np.void]:
    """Return a record of `WAY_DTYPE` for each feature, and log the values that were not recognised."""
    ids = find_column(columns, *_ID_COLUMNS)
    if ids:
        columns = columns | {_ID_KEY: list(map(_count_ids, ids))}
    combinations, indices = group_by_tags(columns, _KEYS, feature_count)
    # A column named "highway" in another layer may contain route numbers.
    is_osm = any(_RECOGNISED_CLASSES.intersection(_get_values(tags, *tables.OSM_CLASS_KEYS)) for tags in combinations)
    ways = np.array([_classify_way(tags, is_osm) for tags in combinations], WAY_DTYPE)[indices]
    _log_unrecognised_values(combinations, np.bincount(indices).tolist(), is_osm)
    return ways


def _count_ids(cell: object) -> int | None:
    """OSMnx stores the IDs of the ways that it merges into one edge as a list."""
    text = normalise_value(cell)
    if text.isdecimal():
        return 1
    return len(_ID_PATTERN.findall(text)) or None


def _get_values(tags: Tags, *keys: str) -> list[str]:
    """Return the items of the first of ``keys`` that is present."""
    return next((split_values(tags[key]) for key in keys if key in tags), [])


def _is_set(tags: Tags, key: str) -> bool:
    return not _NEGATIVE_VALUES.issuperset(_get_values(tags, key))


def _classify_way(tags: Tags, is_osm: bool) -> tuple[Any, ...]:
    way_class = _get_class(tags, is_osm)
    states = _get_states(tags)
    if states & tables.CLOSED_STATES:
        way_class = max(way_class, WayClass.CLOSED)
    vehicle_class = max(way_class, _get_access_class(tags, tables.VEHICLE_ACCESS_KEYS, is_osm))
    if "impassable" in _get_values(tags, "smoothness") or _is_denied_by_overture(tags):
        vehicle_class = max(vehicle_class, WayClass.CLOSED)
    foot_class = max(way_class, _get_access_class(tags, tables.FOOT_ACCESS_KEYS, is_osm))
    is_destroyed = bool(states & tables.DESTROYED_STATES)
    structure = _get_structure(tags)
    return (
        vehicle_class,
        foot_class <= WayClass.FOOTPATH,
        is_destroyed,
        structure.is_bridge and not is_destroyed,
        structure.is_partial_bridge and not is_destroyed,
        structure.is_grade_separated,
        any(map(_NONZERO_LAYER_PATTERN.fullmatch, _get_values(tags, "layer"))),
    )


def _get_class(tags: Tags, is_osm: bool) -> WayClass:
    if any(tables.NON_ROAD_CLASSES.intersection(_get_values(tags, key)) for key in tables.NON_ROAD_CLASS_KEYS):
        return WayClass.NON_ROAD
    values = _get_values(tags, *tables.OSM_CLASS_KEYS)
    if values and is_osm:
        return max(map(_look_up_class, values))
    generic_values = [value for key in tables.GENERIC_CLASS_KEYS for value in _get_values(tags, key)]
    recognised_values = _RECOGNISED_CLASSES.intersection(generic_values)
    if recognised_values:
        return max(map(_look_up_class, recognised_values))
    non_road_keys = tables.OSM_NON_ROAD_KEYS if is_osm else tables.NON_ROAD_KEYS
    if any(_is_set(tags, key) for key in non_road_keys):
        return WayClass.NON_ROAD
    # A line without a class or an ID was drawn by the user, as a road.
    return WayClass.NON_ROAD if is_osm and _ID_KEY in tags else WayClass.ROAD


def _look_up_class(value: str) -> WayClass:
    if value in tables.ROAD_CLASSES or value in tables.DESTROYED_STATES:
        return WayClass.ROAD
    if value in tables.TRACK_CLASSES:
        return WayClass.TRACK
    if value in tables.FOOTPATH_CLASSES:
        return WayClass.FOOTPATH
    return WayClass.NON_ROAD if value in tables.NON_ROAD_CLASSES else WayClass.CLOSED


def _get_states(tags: Tags) -> set[str]:
    """Return the life cycle states that apply to the way as it is now."""
    classes = _RECOGNISED_CLASSES.intersection(_get_values(tags, *tables.OSM_CLASS_KEYS))
    values = [*classes, *(value for key in tables.STATE_KEYS for value in _get_values(tags, key))]
    states = {value.replace(" ", "_") for value in values} & _STATES
    for key, text in tags.items():
        state, _, subject = key.partition(":")
        if state not in _STATES or not _is_set(tags, key):
            continue
        if state in tables.DESTROYED_STATES:
            applies = True
        elif subject == "highway":
            # With another class, the tag describes the way's past or future: a path on an abandoned road.
            applies = not classes or text in classes or text in tables.TRUE_VALUES
        elif subject == "bridge":
            applies = state not in ("proposed", "planned") and not _is_set(tags, "ford")
        else:
            applies = text in tables.TRUE_VALUES or (
                state == "construction" and text not in tables.OPEN_CONSTRUCTION_VALUES and bool(classes)
            )
        if applies:
            states.add(state)
    if any(tables.OVERTURE_CLOSED_FLAGS.intersection(flags) for flags, _ in _get_overture_flags(tags)):
        states.add("closed")
    return states


def _get_access_class(tags: Tags, keys: tuple[str, ...], is_osm: bool) -> WayClass:
    values = set(_get_values(tags, *keys)) - tables.OPEN_ACCESS_VALUES - {""}
    if not is_osm:
        values &= _RECOGNISED_ACCESS_VALUES
    if not values:
        return WayClass.ROAD
    return WayClass.TRACK if values <= tables.LIMITED_ACCESS_VALUES else WayClass.CLOSED


def _get_structure(tags: Tags) -> _Structure:
    values = _get_values(tags, "bridge")
    overture_flags = _get_overture_flags(tags)
    is_merged = len(values) > 1 or tags.get(_ID_KEY, "1") != "1"
    has_bridge = bool(tables.BRIDGE_VALUES.intersection(values))
    is_complete = has_bridge and not is_merged
    for flags, covers_segment in overture_flags:
        has_bridge |= "is_bridge" in flags
        is_complete |= "is_bridge" in flags and covers_segment

    has_tunnel_flag = any("is_tunnel" in flags for flags, _ in overture_flags)
    is_floodable = (
        has_tunnel_flag
        or any(_is_set(tags, key) for key in tables.FLOODABLE_KEYS)
        or bool(tables.LOW_BRIDGE_VALUES.intersection(values))
        or bool(tables.FLOODABLE_STRUCTURES.intersection(_get_values(tags, "bridge:structure")))
    )
    is_grade_separated = (
        has_bridge
        or has_tunnel_flag
        or bool(tables.SEPARATED_BRIDGE_VALUES.intersection(values))
        or bool(tables.SEPARATED_TUNNEL_VALUES.intersection(_get_values(tags, "tunnel")))
    )
    has_clear_deck = has_bridge and not is_floodable
    return _Structure(has_clear_deck and is_complete, has_clear_deck and not is_complete, is_grade_separated)


def _parse_overture_rules(tags: Tags, key: str) -> list[dict[str, Any]]:
    """Parse a list of rules, which is JSON in a GeoPackage and the text of a Python list if it came from GeoJSON."""
    if key not in tags:
        return []
    text = tags[key]
    for parse in (json.loads, lambda text: ast.literal_eval(text.replace(": none", ": None"))):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return [rule if isinstance(rule, dict) else {"values": [rule]} for rule in parse(text)]
    return []


def _get_overture_flags(tags: Tags) -> list[tuple[list[str], bool]]:
    """Return the flags of each rule, and whether the rule covers the entire segment."""
    rules = _parse_overture_rules(tags, "road_flags")
    if not rules and "road_flags" in tags:
        return [(re.findall(r"is_\w+", tags["road_flags"]), False)]
    return [(split_values(str(rule.get("values"))), rule.get("between") in (None, [0, 1])) for rule in rules]


def _is_denied_by_overture(tags: Tags) -> bool:
    """Return whether vehicles are denied on any part of the segment, at all times and in both directions."""
    for rule in _parse_overture_rules(tags, "access_restrictions"):
        when = rule.get("when")
        conditions = {name: value for name, value in when.items() if value} if isinstance(when, dict) else {}
        modes = split_values(str(conditions.pop("mode", "vehicle")))
        is_private = "as_private" in str(conditions.pop("recognized", ""))
        is_denied = rule.get("access_type") == ("allowed" if is_private else "denied")
        if is_denied and not conditions and tables.OVERTURE_VEHICLE_MODES.intersection(modes):
            return True
    return False


def _log_unrecognised_values(combinations: list[Tags], feature_counts: list[int], is_osm: bool) -> None:
    recognised_by_key = {"bridge": _RECOGNISED_BRIDGE_VALUES}
    if is_osm:
        recognised_by_key |= dict.fromkeys(tables.OSM_CLASS_KEYS, _RECOGNISED_CLASSES)
        recognised_by_key |= dict.fromkeys(tables.VEHICLE_ACCESS_KEYS, _RECOGNISED_ACCESS_VALUES)
    counts: Counter[str] = Counter()
    for tags, feature_count in zip(combinations, feature_counts, strict=True):
        for key, recognised_values in recognised_by_key.items():
            for value in sorted(set(_get_values(tags, key)) - recognised_values - {""}):
                counts[f"{key}={value!r:.40}"] += feature_count
    if counts:
        summary = ", ".join(f"{tag} ({count:,})" for tag, count in counts.most_common(_MAX_LOGGED_VALUES))
        logging.getLogger("sipcv").warning("Unrecognised tags count as no bridge, or as no open road: %s.", summary)
