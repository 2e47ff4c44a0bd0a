"""Find the places that a flood cuts off, from a synthetic satellite scene and road network. Requires the geo extra.

python examples/cut_off_places.py OUTPUT.png
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage

from sipcv.pipelines import passability

PLACES = {
    "Depot": (0.008, 0.030),
    "Northfield": (0.016, 0.041),
    "Mill": (0.020, 0.010),
    "Old Ferry": (0.041, 0.022),
    "Eastbank": (0.058, 0.012),
    "Low Farm": (0.072, 0.022),
    "Hilltop": (0.062, 0.038),
}
POINTS = PLACES | {"west end": (0.038, 0.045), "east end": (0.049, 0.045)}
ROADS = [
    ("Church Road", "Depot", "Northfield"),
    ("Mill Lane", "Depot", "Mill"),
    ("Ferry Road", "Depot", "Old Ferry"),
    ("Causeway", "Mill", "Eastbank"),
    ("Farm Track", "Eastbank", "Low Farm"),
    ("Bridge Road", "Northfield", "west end"),
    ("High Bridge", "west end", "east end"),
    ("Hill Road", "east end", "Hilltop"),
]


def write_scene(path):
    """Write a four-band GeoTIFF, with 10 m pixels, of fields and a flooded river."""
    rng = np.random.default_rng(0)
    y, x = np.indices((500, 800))
    fields = np.kron(rng.uniform(0.6, 1.4, (20, 20, 1)), np.ones((25, 40, 1))) * (500, 800, 700, 3000)
    bank_offsets = 700 * ndimage.gaussian_filter(rng.normal(size=x.shape), 12)
    is_water = abs(x - 400 - 40 * np.sin(y / 60) + bank_offsets) < 15 + y / 6
    bands = np.where(is_water[..., None], (800, 1100, 1200, 500), fields).astype(np.uint16)
    grid = {"width": 800, "height": 500, "crs": "EPSG:4326", "transform": rasterio.Affine(1e-4, 0, 0, 0, -1e-4, 0.05)}
    with rasterio.open(path, "w", count=4, dtype="uint16", **grid) as dataset:
        dataset.write(np.moveaxis(bands, 2, 0))
        dataset.descriptions = "blue", "green", "red", "nir"


def write_roads(path):
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "LineString", "coordinates": [POINTS[start], POINTS[end]]},
            "properties": {"name": name, "bridge": "yes" if name == "High Bridge" else "no"},
        }
        for name, start, end in ROADS
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


with tempfile.TemporaryDirectory() as directory:
    scene = Path(directory, "scene.tif")
    roads = Path(directory, "roads.geojson")
    write_scene(scene)
    write_roads(roads)
    places = [{"name": name, "lon": lon, "lat": lat} for name, (lon, lat) in PLACES.items() if name != "Depot"]

    water = passability.water(scene)
    verdicts = passability.predict(roads, water=water)
    access = passability.access(verdicts, PLACES["Depot"], places=places, plot=sys.argv[1], image=scene, water=water)

print("Cut off:", ", ".join(sorted(row["name"] for row in access if row["access"] == "cut off")))
