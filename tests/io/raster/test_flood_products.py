"""Copernicus EMS, GFM and OPERA DSWx as they are delivered, judged by the verdicts of roads."""

import json
import shutil

import numpy as np
import pytest
from helpers import invoke_cli, read_csv_rows

from sipcv.pipelines.passability import predict

geopandas = pytest.importorskip("geopandas")
import pyogrio  # noqa: E402
import rasterio  # noqa: E402
import shapely  # noqa: E402
from geo_files import UTM, to_utm, write_features, write_raster  # noqa: E402

VERDICT_BY_LETTER = {"b": "blocked", "p": "passable", "u": "unknown"}
PACKAGE = "EMSR773_AOI01_DEL_PRODUCT"
DSWX_NAME = "OPERA_L3_DSWx-{}_T30SYJ_20241030T105029Z_20241102T010203Z_S2B_30_v1.0_{}.tif"
GFM_STAC_NAME = "{}_20241101T060232_VV_EU020M_E036N009T3.tif"
GFM_PORTAL_NAME = "EU_E036N009T3_{}_20241101T060232_VV_S1A.tif"


@pytest.fixture
def roads(tmp_path):
    """Seven roads, each within one 10 m cell of a row."""
    return write_features(tmp_path / "roads.geojson", [([(x + 2, 5), (x + 8, 5)], {}) for x in range(0, 70, 10)])


def expand_verdicts(letters):
    return [VERDICT_BY_LETTER[letter] for letter in letters]


def write_row(path, values, dtype=np.uint8, **options):
    return write_raster(path, np.array([values], dtype), (), **options)


def make_cells(*ranges, **columns):
    boxes = [shapely.box(*np.ravel(to_utm([(10 * start, 10), (10 * end, 0)]))) for start, end in ranges]
    return geopandas.GeoDataFrame(columns, geometry=boxes, crs=UTM).to_crs(4326)


def write_package(directory, suffix, package=PACKAGE, flooded_cell=0, date="31/10/2024"):
    """Cell 2 is not analysed, 3 is a river, 5 is only in a pre-event and an old image, and 6 is outside the AOI."""
    footprint_types = ["Image Footprint"] * 4 + ["Not Analysed - Cloud"]
    themes = {
        "observedEventA": make_cells((flooded_cell, flooded_cell + 1), dmg_src_id=[2]),
        "areaOfInterestA": make_cells((0, 6)),
        "imageFootprintA": make_cells(
            (0, 7), (0, 5), (6, 7), (0, 7), (2, 3), obj_type=footprint_types, or_src_id=[1, 2, 2, 3, 2]
        ),
        "hydrographyA": make_cells((3, 4), (4, 5), obj_type=["BH140-River", "BA030-Island"]),
    }
    images = {
        "src_id": [1, 2, 3],
        "eventphase": ["Pre-event", "Post-event", "Post-event"],
        "src_date": ["01/01/2020", date, "29/10/2024"],
        "source_tm": ["T10:00:00Z", "T10:22:00Z", "T05:00Z"],
    }
    directory.mkdir()
    for theme, frame in (themes | {"source": geopandas.pd.DataFrame(images)}).items():
        if suffix == "gpkg":
            pyogrio.write_dataframe(frame, directory / f"{package}_v1.gpkg", layer=f"{theme}_v1")
        elif theme == "source":
            pyogrio.write_dataframe(frame, directory / f"{package}_source_v1.dbf", driver="ESRI Shapefile")
        else:
            frame.to_file(directory / f"{package}_{theme}_v1.{suffix}")
    return directory


def write_archive(directory):
    return shutil.make_archive(directory, "zip", directory.parent, directory.name)


@pytest.mark.parametrize("suffix", ["shp", "json", "gpkg"])
def test_predict_with_ems_package_applies_its_areas_and_time(tmp_path, roads, suffix):
    directory = write_package(tmp_path / "product", suffix)
    archive = write_archive(directory)
    (tmp_path / "bundle").mkdir()
    shutil.copy(archive, tmp_path / "bundle")
    event_file = next(directory.glob("*.gpkg" if suffix == "gpkg" else f"*observedEventA*.{suffix}"))
    for water in (directory, archive, event_file, write_archive(tmp_path / "bundle")):
        rows = predict(roads, water=water)
        assert rows.verdicts == expand_verdicts("bpuupuu")
        assert rows[0]["source"] == f"{PACKAGE} (Copernicus EMS)"
        assert rows[0]["source_time"] == "2024-10-31T10:22:00Z"


def test_predict_command_with_two_ems_packages_uses_the_newer(tmp_path, roads):
    first = write_package(tmp_path / "first", "json")
    second = write_package(tmp_path / "second", "json", "EMSR773_AOI01_DEL_MONIT01", 1, "03/11/2024")
    result = invoke_cli("passability", "predict", roads, "--water", write_archive(second), "--water", first)
    assert [row["verdict"] for row in read_csv_rows(result)] == expand_verdicts("pbuupuu")


def test_predict_with_footprint_as_area_excludes_not_analysed(tmp_path, roads):
    make_cells((0, 1)).to_file(tmp_path / "flood.geojson")
    make_cells((0, 3), (2, 3), obj_type=["Image Footprint", "Not Analysed"]).to_file(tmp_path / "area.geojson")
    rows = predict(roads, water=tmp_path / "flood.geojson", area=tmp_path / "area.geojson")
    assert rows.verdicts == expand_verdicts("bpuuuuu")


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
@pytest.mark.parametrize("geometry", [None, shapely.MultiPolygon()])
def test_predict_with_null_or_empty_water_geometry_raises(tmp_path, roads, suffix, geometry):
    cells = make_cells((0, 1), (1, 2), (2, 3))
    cells.loc[1, "geometry"] = geometry
    cells.to_file(tmp_path / f"flood.{suffix}")
    with pytest.raises(ValueError, match=rf"flood\.{suffix} has a null or empty geometry in 1 of 3 .* feature 2,"):
        predict(roads, water=tmp_path / f"flood.{suffix}")


def test_predict_with_null_area_geometry_raises_only_for_not_analysed(tmp_path, roads):
    make_cells((0, 1)).to_file(tmp_path / "flood.geojson")
    cells = make_cells((0, 3), (3, 5), (2, 3), obj_type=["Image Footprint", "Image Footprint", "Not Analysed"])
    cells.loc[1, "geometry"] = None
    cells.to_file(tmp_path / "area.geojson")
    rows = predict(roads, water=tmp_path / "flood.geojson", area=tmp_path / "area.geojson")
    assert rows.verdicts == expand_verdicts("bpuuuuu")

    cells.loc[2, "geometry"] = None
    cells.to_file(tmp_path / "area.geojson")
    with pytest.raises(ValueError, match=r"area\.geojson has a null or empty geometry in 1 of 3 .* feature 3,"):
        predict(roads, water=tmp_path / "flood.geojson", area=tmp_path / "area.geojson")


@pytest.mark.parametrize("theme", ["observedEventA", "hydrographyA", "imageFootprintA"])
def test_predict_with_null_geometry_in_ems_package_names_the_layer(tmp_path, roads, theme):
    path = next(write_package(tmp_path / "product", "json").glob(f"*{theme}*"))
    document = json.loads(path.read_text())
    document["features"].append(document["features"][-1] | {"geometry": None})
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=f"{theme}.* has a null or empty geometry"):
        predict(roads, water=tmp_path / "product")


@pytest.mark.parametrize("name", [f"{PACKAGE}_observedEventA_v1", "EMSR332_01A_DEL_v1_observed_event_a", "flood"])
def test_predict_with_zipped_shapefile_alone_reads_it(tmp_path, roads, name):
    (tmp_path / "product").mkdir()
    make_cells((0, 1)).to_file(tmp_path / "product" / f"{name}.shp")
    assert predict(roads, water=write_archive(tmp_path / "product")).verdicts == expand_verdicts("bpppppp")


def test_predict_with_incomplete_or_corrupt_archive_names_it(tmp_path, roads):
    directory = write_package(tmp_path / "product", "json")
    next(directory.glob("*observedEventA*")).unlink()
    with pytest.raises(ValueError, match=r"product\.zip contains no flood extent"):
        predict(roads, water=write_archive(directory))
    with pytest.raises(ValueError, match="no layer observedEventA"):
        predict(roads, water=next(directory.glob("*areaOfInterestA*")))
    (tmp_path / "product.zip").write_bytes(b"PK\3\4")
    with pytest.raises(ValueError, match=r"product\.zip: .*corrupt"):
        predict(roads, water=tmp_path / "product.zip")


@pytest.mark.parametrize(
    ("product", "values"), [("HLS", [0, 1, 2, 252, 253, 254, 255]), ("S1", [0, 1, 3, 250, 251, 254, 255])]
)
def test_predict_with_dswx_maps_every_class(tmp_path, roads, product, values):
    directory = tmp_path / "granule"
    path = write_row(directory / DSWX_NAME.format(product, "B01_WTR"), values, nodata=255)
    confidence = write_row(directory / DSWX_NAME.format(product, "B03_CONF"), [0] * 7)
    renamed = write_row(tmp_path / "renamed.tif", values)
    with rasterio.open(renamed, "r+") as dataset:
        dataset.update_tags(PRODUCT_TYPE=f"DSWx-{product}", PRODUCT_ID=path.stem)
    for water in (path, directory, write_archive(directory), [confidence, path], renamed):
        rows = predict(roads, water=water)
        assert rows.verdicts == expand_verdicts("pbbuuuu")
        assert rows[0]["source_time"] == "2024-10-30T10:50:29Z"
        assert rows[0]["source"].endswith(f".tif (OPERA DSWx-{product})")


def test_predict_with_dswx_rejects_other_layers_and_undefined_classes(tmp_path, roads):
    with pytest.raises(ValueError, match="B01_WTR"):
        predict(roads, water=write_row(tmp_path / DSWX_NAME.format("HLS", "B08_SHAD"), [0, 1]))
    with pytest.raises(ValueError, match="value 9, which OPERA DSWx-HLS does not define"):
        predict(roads, water=write_row(tmp_path / DSWX_NAME.format("HLS", "B01_WTR"), [0, 9]))


@pytest.mark.parametrize("name", [GFM_STAC_NAME, GFM_PORTAL_NAME])
def test_predict_with_gfm_applies_exclusion_mask_and_reference_water(tmp_path, roads, name):
    directory = tmp_path / "tile"
    flood = write_row(directory / name.format("ENSEMBLE_FLOOD"), [1, 0, 0, 0, 0, 255, 1], nodata=255)
    assert predict(roads, water=flood).verdicts == expand_verdicts("buuuuub")

    exclusion = write_row(directory / name.format("ENSEMBLE_EXCLAYER"), [0, 0, 1, 0, 0, 255, 1], nodata=255)
    write_row(directory / name.format("REFERENCE_WATER_OUT"), [0, 0, 0, 1, 2, 0, 0], nodata=255)
    write_row(directory / name.format("ENSEMBLE_UNCERTAINTY"), [90, 5, 5, 5, 5, 255, 90], nodata=255)
    write_row(directory / name.format("ENSEMBLE_EXCLAYER").replace("E036", "E039"), [1] * 7)  # Another tile.
    for water in (flood, directory, write_archive(directory), [exclusion, flood]):
        rows = predict(roads, water=water)
        assert rows.verdicts == expand_verdicts("bpuuuub")
        assert rows[0]["source_time"] == "2024-11-01T06:02:32Z"
    with pytest.raises(ValueError, match="not a flood extent"):
        predict(roads, water=exclusion)


def test_predict_with_masked_zero_returns_unknown(tmp_path, roads):
    path = write_row(tmp_path / "water.tif", [0, 0, 1, 0, 0, 0, 0])
    with rasterio.open(path, "r+") as dataset:
        dataset.write_mask(np.array([[False] + [True] * 6]))
    assert predict(roads, water=path).verdicts == expand_verdicts("upbpppp")
