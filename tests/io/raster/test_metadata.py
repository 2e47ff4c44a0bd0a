"""The offsets in Sentinel-2's metadata file."""

import re

import pytest

from sipcv.pipelines.passability import water

pytest.importorskip("rasterio")
from geo_files import SENTINEL_2_METADATA
from product_files import write_sentinel_2

from sipcv.io.raster.containers import Container
from sipcv.io.raster.metadata import read_scene_metadata


@pytest.mark.parametrize(
    ("level", "band_id_pattern", "expected_bands"),
    [("L2A", "11", r"B11 \(band_id 11\);"), ("L1C", "2", r"B3 \(band_id 2\);"), ("L2A", r"\d+", "B1 .* B12 ")],
)
def test_water_with_missing_offset_names_the_band(tmp_path, level, band_id_pattern, expected_bands):
    product = write_sentinel_2(tmp_path, level)
    path = product / f"MTD_MSI{level}.xml"
    path.write_text(re.sub(rf'<\w+ band_id="{band_id_pattern}">-1000</\w+>', "", path.read_text()))
    with pytest.raises(ValueError, match=f"{path.name} is corrupt: .* no value for {expected_bands}"):
        water(product)


def test_metadata_without_offset_list_has_zero_offsets(tmp_path):
    text = re.sub("<BOA_ADD_OFFSET_VALUES_LIST>.*</BOA_ADD_OFFSET_VALUES_LIST>", "", SENTINEL_2_METADATA)
    (tmp_path / "MTD_MSIL2A.xml").write_text(text)
    metadata = read_scene_metadata(Container(), tmp_path / "B03.jp2", None)
    assert list(metadata.units.values()) == [(1e-4, 0)] * 13
