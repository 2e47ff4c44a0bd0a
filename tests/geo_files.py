"""Writers of synthetic satellite scenes and vector files on a 10 m UTM grid."""

import json

import numpy as np
import rasterio
from helpers import make_texture

UTM = "EPSG:32630"
LEFT, TOP = 690_000, 4_220_000
BAND_NAMES = ("B2", "B3", "B4", "B8", "B11")

# Reflectance × 10,000 in each of those bands.
FIELD = (500, 800, 700, 3000, 2000)
TURBID_WATER = (800, 1100, 1200, 700, 200)
CLOUD = (5000,) * 5
SHADOW = (300, 400, 300, 500, 200)

RIVER_MASK = np.zeros((200, 200), np.uint8)
RIVER_MASK[:, 90:110] = 1

# The layout follows ESA's Products Specification Document.
_OFFSET_ELEMENTS = "".join(f'<BOA_ADD_OFFSET band_id="{band_id}">-1000</BOA_ADD_OFFSET>' for band_id in range(13))
SENTINEL_2_METADATA = f"""\
<n1:Level-2A_User_Product xmlns:n1="urn:example"><n1:General_Info><Product_Image_Characteristics>
<QUANTIFICATION_VALUES_LIST><BOA_QUANTIFICATION_VALUE
unit="none">10000</BOA_QUANTIFICATION_VALUE></QUANTIFICATION_VALUES_LIST>
<BOA_ADD_OFFSET_VALUES_LIST>{_OFFSET_ELEMENTS}</BOA_ADD_OFFSET_VALUES_LIST></Product_Image_Characteristics>
</n1:General_Info></n1:Level-2A_User_Product>"""


def make_scene(size=200, river=np.s_[:, 90:110]):
    """Return bands of shape (5, size, size) with textured fields and a river. The default river is `RIVER_MASK`."""
    bands = np.multiply.outer(FIELD, 0.7 + make_texture(0, size, size) / 400).astype(np.uint16)
    if river:
        fill_region(bands, river, TURBID_WATER)
    return bands


def fill_region(bands, region, spectrum):
    np.moveaxis(bands, 0, 2)[region] = spectrum


def write_raster(path, bands, names=BAND_NAMES, resolution=10, units=None, **options):
    bands = np.reshape(bands, (-1, *np.shape(bands)[-2:]))
    band_count, height, width = bands.shape
    transform = rasterio.Affine(resolution, 0, LEFT, 0, -resolution, TOP)
    options = {"driver": "GTiff", "crs": UTM, "transform": transform} | options
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", width=width, height=height, count=band_count, dtype=bands.dtype, **options
    ) as dataset:
        dataset.write(bands)
        if names:
            dataset.descriptions = names
        if units:
            scale, offset = units
            dataset.scales = [scale] * band_count
            dataset.offsets = [offset] * band_count
    return path


def write_vrt(path, source):
    bands = "".join(
        f'<VRTRasterBand dataType="UInt16" band="{number}"><Description>{name}</Description><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename><SourceBand>{number}</SourceBand>'
        "</SimpleSource></VRTRasterBand>"
        for number, name in enumerate(BAND_NAMES, 1)
    )
    path.write_text(f'<VRTDataset rasterXSize="200" rasterYSize="200">{bands}</VRTDataset>')
    return path


def to_utm(points):
    """Convert from metres east and south of the grid's top-left corner."""
    return (np.multiply(points, (1, -1)) + np.array([LEFT, TOP])).tolist()


def write_features(path, features, geometry_type="LineString"):
    """Write GeoJSON from pairs of coordinates, as `to_utm` takes them, and properties."""
    objects = [
        {
            "type": "Feature",
            "id": f"way/{index}",
            "geometry": {"type": geometry_type, "coordinates": to_utm(points)},
            "properties": properties,
        }
        for index, (points, properties) in enumerate(features)
    ]
    collection = {"type": "FeatureCollection", "crs": {"properties": {"name": UTM}}, "features": objects}
    path.write_text(json.dumps(collection))
    return path


def make_box_feature(left, top, right, bottom):
    ring = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return [ring], {}
