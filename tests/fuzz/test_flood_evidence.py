"""Corrupt evidence of a flood never makes its pixels dry, its road passable or the place behind it reachable."""

import json
import shutil
import tarfile

import numpy as np
import pytest
from file_corruption import (
    JSON_REPLACEMENTS,
    LENGTH_FRACTIONS,
    OVERWRITES,
    TEXT_EDITS,
    TIME_CELLS,
    allow_rejection_if,
    replace_json_values,
    write_corrupt_bytes,
    write_edited_text,
)
from helpers import make_scene, save_image
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sipcv.pipelines import passability, photos

pytest.importorskip("rasterio")
import pyogrio
from geo_files import RIVER_MASK, UTM, make_box_feature, write_features
from product_files import MASKED_ROW_COUNT, write_landsat

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
# Each example runs a whole pipeline.
PIPELINE_SETTINGS = settings(max_examples=settings().max_examples // 10)
ROADS = [([(100, 500), (1900, 500)], {"name": "Flooded"}), ([(100, 500), (100, 900)], {"name": "Dry"})]
BASE = (-0.8317, 38.1036)
PACKAGE = "EMSR773_AOI01_DEL_PRODUCT"


@pytest.fixture(scope="module")
def valid_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid")
    roads = write_features(directory / "roads.geojson", ROADS)
    places = write_features(directory / "places.geojson", [((1900, 500), {"name": "Farm"})], "Point")
    package = directory / "package"
    package.mkdir()
    boxes_by_theme = {
        "observedEventA": [(1500, 1500, 1600, 1600), (900, 0, 1100, 2000)],
        "areaOfInterestA": [(0, 0, 2000, 2000)],
    }
    for theme, boxes in boxes_by_theme.items():
        path = write_features(directory / f"{theme}.geojson", [make_box_feature(*box) for box in boxes], "Polygon")
        _, _, geometries, _ = pyogrio.raw.read(path)
        fields = [np.full(len(boxes), 2)]
        path = package / f"{PACKAGE}_{theme}_v1.shp"
        pyogrio.raw.write(path, geometries, fields, ["dmg_src_id"], geometry_type="Polygon", crs=UTM)
    image = {"src_id": 2, "eventphase": "Post-event", "src_date": "31/10/2024", "source_tm": "T10:22:00Z"}
    collection = {"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": None, "properties": image}]}
    (package / f"{PACKAGE}_source_v1.json").write_text(json.dumps(collection))
    passability.predict(roads, water=package, output=directory / "verdicts.geojson")
    passability.access(directory / "verdicts.geojson", BASE, places=places, output=directory / "access.geojson")
    return directory


@pytest.fixture(scope="module")
def landsat_directory(tmp_path_factory):
    """Return a directory with one product as a tar file, and as a compressed one. Its quality mask is the last file."""
    directory = tmp_path_factory.mktemp("landsat")
    product = write_landsat(directory, "LC08", "L2SP")
    paths = [*sorted(product.glob("*_SR_B[2-6].TIF")), *product.glob("*_QA_PIXEL.TIF")]
    for name, mode in (("product.tar", "w"), ("product.tar.gz", "w:gz")):
        with tarfile.open(directory / name, mode, format=tarfile.USTAR_FORMAT) as archive:
            for path in paths:
                archive.add(path, path.name)
    return directory


@pytest.fixture(scope="module")
def expected_codes(landsat_directory):
    return passability.water(landsat_directory / "product.tar", jobs=1).codes


def check_water_map(path, expected_codes):
    codes = passability.water(path, jobs=1).codes
    assert (codes[:MASKED_ROW_COUNT] == 255).all()
    assert (codes[RIVER_MASK == 1] != 0).all()
    np.testing.assert_array_equal(codes, expected_codes)


@PIPELINE_SETTINGS
@given(st.integers(0, 5), st.integers(0, 511), st.sampled_from(["keep", "truncate", "zero", "flip"]))
@example(number=0, offset=0, operation="keep")
@example(number=0, offset=0, operation="truncate")
@example(number=0, offset=0, operation="zero")
@example(number=0, offset=183, operation="flip")
def test_tar_with_corrupt_header_gives_same_map_or_raises(
    landsat_directory, expected_codes, tmp_path, number, offset, operation
):
    original = landsat_directory / "product.tar"
    with tarfile.open(original) as archive:
        start = archive.getmembers()[-1 - number].offset + offset
    data = original.read_bytes()
    tails = {
        "keep": data[start:],
        "truncate": b"",
        "zero": bytes(len(data) - start),
        "flip": bytes([data[start] ^ 1]) + data[start + 1 :],
    }
    path = tmp_path / "product.tar"
    path.write_bytes(data[:start] + tails[operation])
    with allow_rejection_if(operation != "keep"):
        check_water_map(path, expected_codes)


@PIPELINE_SETTINGS
@given(OVERWRITES, LENGTH_FRACTIONS)
@example(overwrites=[], length_fraction=1)
@example(overwrites=[(3 * 7 + 1, b"\0" * 4)], length_fraction=0.99)
def test_corrupt_compressed_tar_gives_same_map_or_raises(
    landsat_directory, expected_codes, tmp_path, overwrites, length_fraction
):
    original = landsat_directory / "product.tar.gz"
    path = write_corrupt_bytes(tmp_path / original.name, original.read_bytes(), overwrites, length_fraction)
    with allow_rejection_if(overwrites or length_fraction < 1):
        check_water_map(path, expected_codes)


def test_compressed_tar_with_wrong_checksum_is_rejected(landsat_directory, tmp_path):
    data = bytearray((landsat_directory / "product.tar.gz").read_bytes())
    data[-8] ^= 1
    (tmp_path / "product.tar.gz").write_bytes(data)
    with pytest.raises(ValueError, match="corrupt, truncated"):
        passability.water(tmp_path / "product.tar.gz")


@pytest.fixture(scope="module")
def level_1_product(tmp_path_factory):
    """Return the directory, the MTL file and its text."""
    directory = write_landsat(tmp_path_factory.mktemp("level_1"), "LC08", "L1TP")
    [path] = directory.glob("*_MTL.txt")
    return directory, path, path.read_text()


@PIPELINE_SETTINGS
@given(st.integers(0, 400))
@example(offset=len('REFLECTANCE_ADD_BAND_6 = "-0.') + 300)
def test_truncated_mtl_file_never_makes_river_dry(level_1_product, offset):
    directory, path, text = level_1_product
    path.write_text(text[: max(text.index("REFLECTANCE_ADD_BAND_6") + offset - 300, 0)])
    with allow_rejection_if(True):
        assert (passability.water(directory, jobs=1).codes[RIVER_MASK == 1] != 0).all()


def check_flooded_road(directory, **options):
    verdicts = passability.predict(directory / "roads.geojson", water=directory / "package", jobs=1, **options).verdicts
    assert verdicts[0] in ("blocked", "unknown")


@PIPELINE_SETTINGS
@given(st.sampled_from(["shp", "shx", "dbf", "prj"]), st.floats(0, 1), st.sampled_from(["truncate", "zero", "delete"]))
@example(suffix="shp", fraction=1, operation="truncate")
@example(suffix="shp", fraction=0.7, operation="truncate")
@example(suffix="shp", fraction=0.7, operation="zero")
@example(suffix="shp", fraction=0.85, operation="zero")
@example(suffix="shx", fraction=0.95, operation="zero")
@example(suffix="dbf", fraction=0.8, operation="truncate")
def test_incomplete_ems_file_never_makes_road_passable(valid_directory, tmp_path, suffix, fraction, operation):
    shutil.copytree(valid_directory, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "package" / f"{PACKAGE}_observedEventA_v1.{suffix}"
    data = path.read_bytes()
    head = data[: round(fraction * len(data))]
    path.write_bytes(head.ljust(len(data), b"\0") if operation == "zero" else head)
    if operation == "delete":
        path.unlink()
    with allow_rejection_if(operation == "delete" or head != data):
        check_flooded_road(tmp_path)


@PIPELINE_SETTINGS
@given(JSON_REPLACEMENTS, TIME_CELLS)
def test_edited_ems_source_table_never_makes_road_passable(valid_directory, tmp_path, replacements, date):
    shutil.copytree(valid_directory, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "package" / f"{PACKAGE}_source_v1.json"
    document = json.loads(path.read_text().replace("31/10/2024", date))
    path.write_text(json.dumps(replace_json_values(document, replacements)))
    with allow_rejection_if(replacements):
        check_flooded_road(tmp_path)


@PIPELINE_SETTINGS
@given(TEXT_EDITS, TIME_CELLS)
def test_edited_closure_reports_never_make_road_passable(valid_directory, tmp_path, edits, time):
    text = f"road,status,lon,lat,time\nFlooded,closed,,,{time}\n,flooded,-0.82,38.1,2024-11-01 10:00\n"
    path = write_edited_text(tmp_path / "reports.csv", text, edits[:2])
    with allow_rejection_if(edits or time != "2024-10-30"):
        check_flooded_road(valid_directory, reports=path, output=tmp_path / "verdicts.geojson", overwrite=True)


@PIPELINE_SETTINGS
@given(JSON_REPLACEMENTS)
@example(replacements=[(5, 10**9)])
def test_edited_stored_flood_map_never_makes_place_reachable(valid_directory, tmp_path, replacements):
    shutil.copytree(valid_directory, tmp_path, dirs_exist_ok=True)
    [path] = tmp_path.glob("verdicts*flood_maps.geojson")
    document = json.loads(path.read_text())
    properties = document["features"][0]["properties"]
    properties["data"] = json.dumps(replace_json_values(json.loads(properties["data"]), replacements))
    path.write_text(json.dumps(document))
    with allow_rejection_if(replacements):
        [row] = passability.access(tmp_path / "verdicts.geojson", BASE, places=tmp_path / "places.geojson")
        assert row["access"] != "reachable"


@settings(max_examples=settings().max_examples // 30)
@given(st.sampled_from(["verdicts.geojson", "access.geojson"]), JSON_REPLACEMENTS)
@example(file_name="access.geojson", replacements=[(9, 10**400)])
def test_report_with_edited_provenance_writes_page(valid_directory, tmp_path, file_name, replacements):
    shutil.copytree(valid_directory, tmp_path, dirs_exist_ok=True)
    features, separator, member = (tmp_path / file_name).read_text().rpartition('"sipcv_provenance": ')
    record = replace_json_values(json.loads(member.strip().removesuffix("}")), replacements)
    (tmp_path / file_name).write_text(f"{features}{separator}{json.dumps(record)}}}")
    rows = [{"file": str(save_image(tmp_path / "a.jpg", make_scene(0))), "status": "ok", "flood": 0.9}]
    layers = {"roads": tmp_path / "verdicts.geojson", "access": tmp_path / "access.geojson"}
    assert photos.report(rows, tmp_path / "page.html", overwrite=True, jobs=1, **layers) == 1
