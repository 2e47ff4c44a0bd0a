"""Corrupt times, positions and sidecars give a valid value, no value, or a ValueError that states the cause."""

import json
from datetime import datetime

from file_corruption import (
    JSON_REPLACEMENTS,
    POSITION_CELLS,
    TEXT_EDITS,
    TIME_CELLS,
    allow_rejection,
    replace_json_values,
    write_edited_text,
)
from helpers import make_scene, save_image
from hypothesis import example, given
from hypothesis import strategies as st

from sipcv.errors import OptionError
from sipcv.io.files.digests import compute_digest, get_digest_path, record_digest
from sipcv.io.files.outputs import OutputState, read_output_status
from sipcv.io.media.geotags import read_geotag
from sipcv.io.provenance import AccessParameters, DataSource, Provenance, describe_source
from sipcv.io.tables.positions import parse_position
from sipcv.pipelines._shared.metadata import MetadataReader
from sipcv.pipelines.photos.capture_times import infer_since, is_before, parse_capture_times, parse_since

PIXELS = make_scene(0, height=16, width=16)
XMP_TEMPLATE = (
    '<?xpacket begin=""?><x:xmpmeta><rdf:Description exif:GPSLatitude="{}" drone-dji:GpsLongitude="-0.4">'
    "<exif:DateTimeOriginal>{}</exif:DateTimeOriginal></rdf:Description></x:xmpmeta>"
)


def check_geotag(geotag):
    assert (geotag.latitude is None) == (geotag.longitude is None)
    assert abs(geotag.latitude or 0) <= 90
    assert abs(geotag.longitude or 0) <= 180
    [time] = parse_capture_times([geotag.time])
    assert is_before(time, datetime(2024, 10, 30)) in (True, False, None)


@given(TIME_CELLS, st.lists(TIME_CELLS, max_size=3))
def test_since_is_comparable_with_any_capture_time_or_rejected(since, cells):
    times = parse_capture_times(cells)
    limits = [infer_since(filter(None, times))]
    try:
        limits.append(parse_since(since))
    except OptionError as error:
        assert "`since`" in str(error)
    for limit in limits:
        for time in times:
            assert is_before(time, datetime.fromisoformat(limit)) in ((True, False, None) if time else (None,))


@given(st.lists(POSITION_CELLS, min_size=1, max_size=4))
def test_parse_position_with_any_cells_returns_floats_or_none(cells):
    position = parse_position(cells)
    assert position is None or [isinstance(value, int | float) for value in position] == [True, True]


@given(st.lists(st.tuples(POSITION_CELLS, POSITION_CELLS, TIME_CELLS), min_size=1, max_size=3))
def test_survey_table_with_any_cells_gives_valid_positions_or_raises(tmp_path, rows):
    lines = ["\t".join([f"{index}.jpg", *cells]) for index, cells in enumerate(rows)]
    path = write_edited_text(tmp_path / "survey.csv", "\n".join(["photo\tlat\tlon\tdate", *lines]), [])
    with allow_rejection(path):
        for item in MetadataReader(path).join_photos([str(tmp_path / "0.jpg")]).values():
            assert abs(item.values.get("latitude", 0)) <= 90
            assert abs(item.values.get("longitude", 0)) <= 180


@given(JSON_REPLACEMENTS, TEXT_EDITS)
def test_read_geotag_with_edited_takeout_sidecar_returns_valid_fields(tmp_path, replacements, edits):
    path = save_image(tmp_path / "a.jpg", PIXELS)
    position = {"latitude": 39.4, "longitude": -0.4}
    sidecar = {"title": "a.jpg", "photoTakenTime": {"timestamp": "1730282400"}, "geoData": position}
    write_edited_text(tmp_path / "a.json", json.dumps(replace_json_values(sidecar, replacements)), edits[:1])
    geotag = read_geotag(str(path))
    check_geotag(geotag)
    assert replacements or edits or geotag == (39.4, -0.4, "2024-10-30T10:00:00+00:00")


@given(st.just("39,24N") | POSITION_CELLS, TIME_CELLS, TEXT_EDITS)
def test_read_geotag_with_edited_xmp_returns_valid_fields(tmp_path, latitude, time, edits):
    packet = write_edited_text(tmp_path / "packet.xmp", XMP_TEMPLATE.format(latitude, time), edits).read_bytes()
    geotag = read_geotag(str(save_image(tmp_path / "a.jpg", PIXELS, xmp=packet[:60_000])))
    check_geotag(geotag)
    assert edits or latitude != "39,24N" or geotag.latitude == 39.4


@given(JSON_REPLACEMENTS, TEXT_EDITS)
def test_edited_digest_sidecar_never_marks_other_content_as_unchanged(tmp_path, replacements, edits):
    path = write_edited_text(tmp_path / "scores.csv", "original", [])
    digest = compute_digest(path)
    text = json.dumps(replace_json_values({digest: "scores"}, replacements))
    write_edited_text(get_digest_path(path), text, edits[:1])
    assert isinstance(read_output_status(path).type_name or "", str)
    path.write_text("edited")
    assert read_output_status(path).state != OutputState.UNCHANGED
    record_digest(path, compute_digest(path), "scores", digest)
    assert read_output_status(path).state == OutputState.UNCHANGED


def test_digest_sidecar_with_invalid_type_name_is_ignored(tmp_path):
    path = write_edited_text(tmp_path / "scores.csv", "original", [])
    get_digest_path(path).write_text(json.dumps({compute_digest(path): ["scores"]}))
    assert read_output_status(path).state == OutputState.UNRECORDED


@given(JSON_REPLACEMENTS)
@example([(8, 10**400)])
@example([(9, 1e30)])
def test_edited_provenance_has_valid_base_and_sources(replacements):
    source = DataSource("scene.tif", "Landsat", datetime(2024, 10, 30))
    original = Provenance((source,), True, AccessParameters((-0.4, 39.4), False, "digest"))
    provenance = Provenance.from_json(json.dumps(replace_json_values(json.loads(original.to_json()), replacements)))
    longitude, latitude = provenance.base or (0, 0)
    assert abs(longitude) <= 360
    assert abs(latitude) <= 90
    assert all(isinstance(describe_source(source), str) for source in provenance.sources)
    assert replacements or provenance == original
