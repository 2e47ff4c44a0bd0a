"""The tag values that sipcv recognises. A value that is not listed grants nothing: no bridge, no road, no access.

Sources: [iD] the editor's ``id-tagging-schema`` and ``osmLifecyclePrefixes``; [OSRM] its ``profiles/car.lua``;
[Overture] the transportation segment schema. Entries without a source are the spellings of GIS and export tools.
"""

TRUE_VALUES = frozenset({"yes", "y", "true", "t", "1", "1.0"})
FALSE_VALUES = frozenset({"no", "n", "false", "f", "0", "0.0"})

# Structures

BRIDGE_VALUES = TRUE_VALUES | {"viaduct", "cantilever", "covered", "movable", "trestle"}
"""Values of ``bridge`` whose deck is clear of the water [iD]."""

LOW_BRIDGE_VALUES = frozenset({"boardwalk", "low_water_crossing"})
"""Values of ``bridge`` whose deck floods with the ground [iD]."""

SEPARATED_BRIDGE_VALUES = BRIDGE_VALUES | {"aqueduct"}
SEPARATED_TUNNEL_VALUES = TRUE_VALUES | {"culvert", "underpass"}
"""Ways with these values do not join the roads that they cross. A building passage is at ground level."""

FLOODABLE_KEYS = ("tunnel", "ford", "flood_prone")
"""A bridge that also has one of these tags is not exempt from water."""

FLOODABLE_STRUCTURES = frozenset({"floating", "pontoon", "submersible", "culvert", "clapper"})
"""Likewise for these values of ``bridge:structure``."""

# Classes

OSM_CLASS_KEYS = ("highway", "fclass")
"""Columns in which every value must be recognised. ``fclass`` is Geofabrik's."""

GENERIC_CLASS_KEYS = ("class", "type")
"""Overture's and BBBike's columns. Other layers use these names too, so an unrecognised value has no effect."""

_MAJOR_CLASSES = ("motorway", "trunk", "primary", "secondary", "tertiary")
ROAD_CLASSES = frozenset(
    {*_MAJOR_CLASSES, *(f"{name}_link" for name in _MAJOR_CLASSES)}
    | {"unclassified", "residential", "living_street", "service"}  # [OSRM]
    | {"road", "unknown"}  # A road whose class has not been surveyed.
)
TRACK_CLASSES = frozenset({"track", *(f"track_grade{grade}" for grade in range(1, 6)), "pedestrian", "busway", "ford"})
"""Ways that a vehicle can use, but only to avoid a long detour."""

FOOTPATH_CLASSES = frozenset(
    {"footway", "path", "steps", "cycleway", "bridleway", "corridor", "platform", "via_ferrata", "elevator"}
    | {"sidewalk", "crosswalk"}
)
NON_ROAD_CLASSES = frozenset(
    {"rail", "railway", "light_rail", "subway", "tram", "monorail", "narrow_gauge", "standard_gauge", "funicular"}
    | {"river", "stream", "canal", "drain", "ditch", "waterway", "water", "ferry"}
)
NON_ROAD_KEYS = ("railway", "waterway", "aerialway")
"""A line that has one of these tags and no road class is not a road."""

OSM_NON_ROAD_KEYS = (*NON_ROAD_KEYS, "aeroway", "power", "barrier", "boundary", "natural", "man_made", "building")
"""Likewise, in a layer from OpenStreetMap. Another layer may use these names for attributes of a road."""

NON_ROAD_CLASS_KEYS = ("route", "subtype")
"""Columns in which one of `NON_ROAD_CLASSES` marks a ferry or a railway, even if the line has a road class."""

# Life cycle

DESTROYED_STATES = frozenset({"destroyed", "collapsed", "damaged", "washed_out", "ruins", "impassable"})
CLOSED_STATES = frozenset(
    {"proposed", "planned", "construction", "disused", "abandoned"}  # [iD]
    | {"dismantled", "razed", "demolished", "removed", "obliterated"}  # [iD]
    | {"under_construction", "closed"}
)
"""A state is a class (``highway=proposed``), a key (``disused=yes``), a prefix (``destroyed:highway=primary``), or a
value of one of `STATE_KEYS`."""

STATE_KEYS = ("bridge", "tunnel", "status", "condition", "bridge:condition", "damage", "damage_gra")
"""``status=impassable`` is from [OSRM]; ``damage_gra`` is the damage grade of Copernicus EMS."""

OPEN_CONSTRUCTION_VALUES = FALSE_VALUES | {"minor", "widening"}

# Access

VEHICLE_ACCESS_KEYS = ("motorcar", "motor_vehicle", "vehicle", "access")
FOOT_ACCESS_KEYS = ("foot", "access")
"""The first key that is present applies [OSRM]."""

OPEN_ACCESS_VALUES = TRUE_VALUES | {
    "permissive", "designated", "destination", "delivery",  # [OSRM]
    "customers", "official", "public", "unknown", "use_sidepath",
}  # fmt: skip
LIMITED_ACCESS_VALUES = frozenset({"agricultural", "forestry", "permit", "discouraged"})
"""The way is open to some traffic, and counts as a track."""

CLOSED_ACCESS_VALUES = FALSE_VALUES | {"private", "emergency", "military", "restricted", "closed"}
"""In a layer that is not from OpenStreetMap, only these close a way, since ``access`` may mean something else."""

# Overture

OVERTURE_CLOSED_FLAGS = frozenset({"is_under_construction", "is_abandoned"})
OVERTURE_VEHICLE_MODES = frozenset({"vehicle", "motor_vehicle", "car"})
