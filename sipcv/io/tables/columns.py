"""Column names: their normal form, and the aliases that input tables may use for them."""

import re
import unicodedata
from collections.abc import Sequence

METADATA_COLUMNS = ("latitude", "longitude", "time", "place", "text")

FILE_ALIASES = ("filename", "file_name", "path", "image", "photo")
"""In a table without a "file" column, the first of these that is present is renamed to "file"."""

COLUMN_ALIASES = {
    "id": ("id",),
    "time": ("time", "date", "created_at", "timestamp"),
    "place": ("place", "location"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "lng"),
    "title": ("title",),
    "url": ("url", "image_url"),
}
"""The accepted names of each column, in order of precedence. The tables below extend them for one type of input."""

SURVEY_ALIASES = {
    "file": ("file", "picture", "attachment", "media"),
    "latitude": COLUMN_ALIASES["latitude"],
    "longitude": (*COLUMN_ALIASES["longitude"], "long"),
    "time": ("time", "datetime", "timestamp", "date", "taken", "observed_at", "observed_on", "date_time_original"),
    "place": (*COLUMN_ALIASES["place"], "address", "village", "site"),
    "text": ("title", "text", "caption", "description", "note", "notes", "comment", "comments", "remarks"),
}
"""For photo metadata, as survey tools export it."""

POINT_ALIASES = {"longitude": (*SURVEY_ALIASES["longitude"], "x"), "latitude": (*SURVEY_ALIASES["latitude"], "y")}
"""For a table of map points. In any other table, x and y may be pixel coordinates."""

REPORT_ALIASES = {
    "status": (
        "road_status", "passability", "road_condition", "status", "verdict", "condition", "state", "situation",
        "estado", "etat", "statut", "zustand", "report", "type",
    ),
    "road": (
        "road_id", "osm_id", "osmid", "way_id", "osm_way_id", "segment_id", "link_id", "road", "way", "road_name",
        "street", "street_name", "ref",
    ),
    "latitude": (*POINT_ALIASES["latitude"], "latitud", "breite"),
    "longitude": (*POINT_ALIASES["longitude"], "longitud", "lange"),
    "geopoint": ("gps", "geopoint", "coordinates", "coords", "lat_lon", "lat_long", "lat_lng", "position", "location"),
    "time": (
        "observed_at", "observed_on", "observed", "time", "datetime", "date_time", "timestamp", "when", "reported_at",
        "reported_on", "reported", "taken", "as_of", "updated_at", "updated", "last_update", "hora", "heure", "uhrzeit",
        "zeit", "created_at", "start",
    ),
    "date": ("date", "date_observed", "date_reported", "day", "fecha", "datum", "data", "submissiondate"),
    "text": (*SURVEY_ALIASES["text"], "reason", "cause", "details"),
}  # fmt: skip
"""For field reports on roads, as `find_headings` matches them."""


def normalise_column_name(name: str) -> str:
    """Return the case-folded name, with underscores in place of whitespace and hyphens."""
    unquoted = unicodedata.normalize("NFC", name).strip().strip('"')
    return re.sub(r"[\s-]+", "_", unquoted.casefold())


def split_words(text: str) -> list[str]:
    """Return the case-folded words and question marks of ``text``, without accents."""
    unaccented = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return re.findall(r"[^\W_]+|\?", unaccented.casefold())


def find_headings(headings: Sequence[str], aliases: Sequence[str], allow_prefix: bool = False) -> list[int]:
    """Return the indices of the headings that match an alias, in the order of ``aliases``.

    Case, accents, separators, a remark in brackets and a final "UTC" are ignored, so "Date/Time (UTC)" matches
    ``date_time``. With ``allow_prefix``, a heading may also end with an alias, as ``_gps_latitude`` does.
    """
    unbracketed = (re.sub(r"[(\[][^()\[\]]*[)\]]|\?|[\s_]utc$", "", heading, flags=re.I) for heading in headings)
    words = list(map(split_words, unbracketed))
    names = list(map("".join, words))
    matches = [names.index(name) for alias in aliases if (name := alias.replace("_", "")) in names]
    if allow_prefix:
        # A single letter is too weak a sign: "worst_x" is not a longitude.
        suffixes = [alias.split("_") for alias in aliases if len(alias) > 1]
        matches += [
            index for suffix in suffixes for index, parts in enumerate(words) if parts[-len(suffix) :] == suffix
        ]
    return list(dict.fromkeys(matches))
