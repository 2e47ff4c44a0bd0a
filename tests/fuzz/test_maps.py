"""Corrupt satellite products and vector files produce a valid result or a ValueError that sipcv raises."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from file_corruption import (
    JSON_REPLACEMENTS,
    LENGTH_FRACTIONS,
    OVERWRITES,
    TEXT_EDITS,
    allow_rejection_if,
    replace_json_values,
    write_corrupt_bytes,
    write_edited_text,
)
from hypothesis import given

from sipcv.pipelines import passability

pytest.importorskip("rasterio")
import pyogrio
from geo_files import (
    BAND_NAMES,
    SENTINEL_2_METADATA,
    make_box_feature,
    make_scene,
    write_features,
    write_raster,
    write_vrt,
)
from product_files import write_landsat, write_planetscope, write_snap

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
ROADS = [([(100, 500), (1900, 500)], {"name": "Flooded", "bridge": "no"}), ([(100, 500), (100, 900)], {"name": "Dry"})]
FLOOD = [make_box_feature(900, 0, 1100, 2000)]
BASE = (-0.8317, 38.1036)


@pytest.fixture(scope="module")
def valid_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid")
    bands = make_scene()
    scene = write_raster(directory / "scene.tif", bands, compress="deflate")
    write_vrt(directory / "scene.vrt", scene.name)
    passability.water(scene, output=directory / "water.tif")

    product = directory / "product"
    for name, band in zip(BAND_NAMES[1::2], bands[1::2] + 1000, strict=True):
        write_raster(product / f"T30SXH_{name}.tif", band, (), compress="deflate")
    (product / "MTD_MSIL2A.xml").write_text(SENTINEL_2_METADATA)
    for archive_format in ("zip", "tar", "gztar"):
        shutil.make_archive(product, archive_format, product)

    write_features(directory / "flood.geojson", FLOOD, "Polygon")
    write_features(directory / "places.geojson", [((1900, 500), {"name": "Farm"})], "Point")
    roads = write_features(directory / "roads.geojson", ROADS)
    for suffix in ("gpkg", "geojson"):
        passability.predict(roads, water=directory / "water.tif", output=directory / f"verdicts.{suffix}")
    metadata, _, geometries, fields = pyogrio.raw.read(directory / "verdicts.gpkg", "roads")
    for suffix in ("shp", "fgb"):
        path = directory / f"roads.{suffix}"
        pyogrio.raw.write(path, geometries, fields, metadata["fields"], geometry_type="LineString", crs=metadata["crs"])
    return directory


def run_pipeline(directory, file_name):
    """Call the function that reads ``file_name``, and check that its result is valid."""
    if file_name.startswith(("scene", "product")):
        codes = passability.water(directory / file_name.split("/")[0], jobs=1).codes
        assert np.isin(codes, (0, 1, 255)).all()
    elif file_name.startswith(("verdicts", "places")):
        verdicts = file_name if file_name.startswith("verdicts") else "verdicts.gpkg"
        rows = passability.access(directory / verdicts, base=BASE, places=directory / "places.geojson")
        assert {row["access"] for row in rows} <= {"reachable", "uncertain", "cut off", "no road"}
    else:
        is_road_file = file_name.startswith("roads")
        roads = file_name.replace("dbf", "shp") if is_road_file else "roads.geojson"
        water = "water.tif" if is_road_file else file_name
        rows = passability.predict(directory / roads, water=directory / water, jobs=1)
        assert set(rows.verdicts) <= {"passable", "blocked", "unknown"}


@pytest.mark.extras
@pytest.mark.parametrize(
    "file_name",
    [
        "scene.tif",
        "product.zip",
        "product.tar",
        "product.tar.gz",
        "water.tif",
        "roads.shp",
        "roads.dbf",
        "roads.fgb",
        "verdicts.gpkg",
    ],
)
@given(OVERWRITES, LENGTH_FRACTIONS)
def test_corrupt_binary_file_is_read_or_rejected(valid_directory, tmp_path, file_name, overwrites, length_fraction):
    shutil.copytree(valid_directory, tmp_path, dirs_exist_ok=True)
    write_corrupt_bytes(tmp_path / file_name, (valid_directory / file_name).read_bytes(), overwrites, length_fraction)
    with allow_rejection_if(overwrites or length_fraction < 1):
        run_pipeline(tmp_path, file_name)


@pytest.mark.parametrize("file_name", ["scene.vrt", "product/MTD_MSIL2A.xml"])
@given(TEXT_EDITS)
def test_corrupt_xml_is_read_or_rejected(valid_directory, tmp_path, file_name, edits):
    shutil.copytree(valid_directory, tmp_path, dirs_exist_ok=True)
    write_edited_text(tmp_path / file_name, (valid_directory / file_name).read_text(), edits)
    with allow_rejection_if(edits):
        run_pipeline(tmp_path, file_name)


@pytest.mark.extras
@pytest.mark.parametrize("file_name", ["roads.geojson", "flood.geojson", "places.geojson", "verdicts.geojson"])
@given(JSON_REPLACEMENTS)
def test_corrupt_geojson_is_read_or_rejected(valid_directory, tmp_path, file_name, replacements):
    shutil.copytree(valid_directory, tmp_path, dirs_exist_ok=True)
    document = json.loads((valid_directory / file_name).read_text())
    (tmp_path / file_name).write_text(json.dumps(replace_json_values(document, replacements)))
    with allow_rejection_if(replacements):
        run_pipeline(tmp_path, file_name)


@pytest.fixture(
    scope="module",
    params=[
        *(
            (partial(write_landsat, satellite="LE07", level="L1TP", metadata_format=suffix), f"*_MTL.{suffix}")
            for suffix in ("txt", "xml", "json")
        ),
        (partial(write_planetscope, band_count=4, is_surface_reflectance=False), "*/*.xml"),
        (write_snap, "*VV_db.hdr"),
    ],
    ids=lambda parameter: parameter[1],
)
def product_with_metadata(request, tmp_path_factory):
    """Return a product's directory, its metadata file and that file's valid text."""
    write_product, pattern = request.param
    directory = write_product(tmp_path_factory.mktemp("product"))
    path = next(directory.glob(pattern))
    return directory, path, path.read_text()


@pytest.mark.extras
@given(TEXT_EDITS)
def test_corrupt_product_metadata_is_read_or_rejected(product_with_metadata, edits):
    directory, path, text = product_with_metadata
    write_edited_text(path, text, edits)
    with allow_rejection_if(edits):
        assert np.isin(passability.water(directory, jobs=1).codes, (0, 1, 255)).all()


def test_water_rejects_small_file_with_too_many_bands(tmp_path):
    image = write_raster(tmp_path / "scene.tif", np.ones((1001, 2, 2), np.uint16), ())
    with pytest.raises(ValueError, match="more than 1,000 bands"):
        passability.water(image)


def test_predict_rejects_polygon_whose_first_vertex_is_out_of_range(valid_directory, tmp_path):
    flood = write_features(tmp_path / "flood.geojson", FLOOD, "Polygon")
    document = json.loads(flood.read_text())
    ring = document["features"][0]["geometry"]["coordinates"][0]
    ring[0][0] = 1e30
    ring[-1][0] = 1e30
    flood.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="out of range"):
        passability.predict(valid_directory / "roads.geojson", water=flood)
