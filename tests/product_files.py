"""Writers of synthetic copies of satellite products, with the file listings and metadata of the real ones."""

import json
import math

import numpy as np
from geo_files import RIVER_MASK, SENTINEL_2_METADATA, make_scene, write_raster

LOSSLESS_JP2 = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}
MASKED_ROW_COUNT = 24  # Each product's quality mask flags this many rows at the top.
SUN_ELEVATION = 30
OLI_NUMBERS = {"blue": 2, "green": 3, "red": 4, "nir": 5, "swir1": 6, "swir2": 7, "coastal": 1}
ETM_NUMBERS = {"blue": 1, "green": 2, "red": 3, "nir": 4, "swir1": 5, "swir2": 7}
MSI_NUMBERS = {"blue": "02", "green": "03", "red": "04", "nir": "08", "swir1": "11", "swir2": "12", "nir08": "8A"}


def make_reflectance(river=np.s_[:, 90:110]):
    blue, green, red, nir, swir = make_scene(river=river) / 1e4
    planes = {"coastal": blue, "blue": blue, "green": green, "red": red, "nir": nir, "nir08": nir}
    return planes | {"swir1": swir, "swir2": swir / 2}


def make_backscatter(look_count=5):
    """Return speckled power by polarisation."""
    cross_polarised = np.where(RIVER_MASK, -27.0, -16.5)
    speckle = np.random.default_rng(0).gamma(look_count, 1 / look_count, (2, *RIVER_MASK.shape))
    power = (10 ** (np.array([cross_polarised + 7, cross_polarised]) / 10) * speckle).astype(np.float32)
    return {"VV": power[0], "VH": power[1]}


def make_mask(clear_value, flagged_value, dtype=np.uint8):
    mask = np.full(RIVER_MASK.shape, clear_value, dtype)
    mask[:MASKED_ROW_COUNT] = flagged_value
    return mask


def encode_values(reflectance, scale, offset=0, dtype=np.uint16):
    return np.rint((reflectance - offset) / scale).astype(dtype)


def write_sentinel_2(directory, level):
    root = directory / f"S2B_MSI{level}_20241030T105109_N0511_R051_T30SXH_20241030T133000.SAFE"
    granule = root / f"GRANULE/{level}_T30SXH_A039960_20241030T105109"
    prefix = "T30SXH_20241030T105109"
    planes = {f"B{MSI_NUMBERS[name]}": plane for name, plane in make_reflectance().items() if name in MSI_NUMBERS}
    planes = {name: encode_values(plane, 1e-4, -0.1) for name, plane in planes.items()}
    true_colour = np.ones((3, *RIVER_MASK.shape), np.uint8)

    def write_jp2(name, values, step):
        write_raster(granule / f"{name}.jp2", values[..., ::step, ::step], (), 10 * step, **LOSSLESS_JP2)

    if level == "L2A":
        planes |= {"SCL": make_mask(4, 9), "AOT": make_mask(99, 99), "TCI": true_colour}
        for step, names in ((1, "B02 B03 B04 B08 AOT TCI"), (2, "B03 B8A B11 B12 SCL"), (4, "B03 B11 SCL")):
            for name in names.split():
                write_jp2(f"IMG_DATA/R{step}0m/{prefix}_{name}_{step}0m", planes[name], step)
        metadata = SENTINEL_2_METADATA
    else:
        for name, plane in (planes | {"TCI": true_colour}).items():
            write_jp2(f"IMG_DATA/{prefix}_{name}", plane, 2 if name in ("B8A", "B11", "B12") else 1)
        metadata = SENTINEL_2_METADATA.replace("BOA_ADD", "RADIO_ADD").replace("BOA_QUANT", "QUANT")
    classes = np.zeros_like(true_colour)
    classes[1, :MASKED_ROW_COUNT] = level == "L1C"  # Cirrus.
    write_jp2("QI_DATA/MSK_CLASSI_B00", classes, 4)
    write_jp2("QI_DATA/MSK_DETFOO_B03", make_mask(1, 2), 4)
    write_jp2(f"QI_DATA/{prefix}_PVI", true_colour, 8)
    (root / f"MTD_MSI{level}.xml").write_text(metadata)
    (granule / "MTD_TL.xml").write_text("<Tile/>")
    return root


def write_landsat(directory, satellite, level, metadata_format="txt", river=np.s_[:, 90:110]):
    scene_id = f"{satellite}_{level}_199033_20191217_20200826_02_T1"
    root = directory / scene_id
    is_oli = satellite.startswith("LC")
    is_level_1 = level == "L1TP"
    fields = {"DATE_ACQUIRED": "2019-12-17", "SCENE_CENTER_TIME": "10:43:34.3964289Z", "SUN_ELEVATION": SUN_ELEVATION}

    def write_band(suffix, values, resolution=30):
        write_raster(root / f"{scene_id}_{suffix}.TIF", values, (), resolution)

    reflectance = make_reflectance(river)
    for name, number in (OLI_NUMBERS if is_oli else ETM_NUMBERS).items():
        scale, offset = (2e-5, -0.1) if is_oli else (1e-3 + number * 1e-4, -0.007)
        fields |= {f"REFLECTANCE_MULT_BAND_{number}": f"{scale:.4E}", f"REFLECTANCE_ADD_BAND_{number}": offset}
        if is_level_1:
            plane = reflectance[name] * math.sin(math.radians(SUN_ELEVATION))
            write_band(f"B{number}", encode_values(plane, scale, offset, np.uint16 if is_oli else np.uint8))
        else:
            write_band(f"SR_B{number}", encode_values(reflectance[name], 2.75e-5, -0.2))
    write_band("QA_PIXEL", make_mask(21824, 22280, np.uint16))
    if is_level_1:
        suffixes = "VAA VZA SAA SZA " + ("B9 B10 B11" if is_oli else "B6_VCID_1 B6_VCID_2")
        write_band("B8", np.ones((399, 399), np.uint8), 15)
    else:
        suffixes = "ST_QA ST_TRAD ST_URAD ST_DRAD ST_ATRAN ST_EMIS ST_EMSD ST_CDIST "
        suffixes += "ST_B10 SR_QA_AEROSOL" if is_oli else "ST_B6 SR_CLOUD_QA SR_ATMOS_OPACITY"
    for suffix in ["QA_RADSAT", *suffixes.split()]:
        write_band(suffix, make_mask(255, 255))

    assignments = "".join(f'    {key} = "{value}"\n' for key, value in fields.items())
    elements = "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())
    texts = {
        "txt": f"GROUP = LANDSAT_METADATA_FILE\n{assignments}END_GROUP = LANDSAT_METADATA_FILE\n",
        "xml": f"<LANDSAT_METADATA_FILE><IMAGE_ATTRIBUTES>{elements}</IMAGE_ATTRIBUTES></LANDSAT_METADATA_FILE>",
        "json": json.dumps({"LANDSAT_METADATA_FILE": {"IMAGE_ATTRIBUTES": fields}}),
    }
    (root / f"{scene_id}_MTL.{metadata_format}").write_text(texts[metadata_format])
    (root / f"{scene_id}_ANG.txt").write_text("GROUP = FILE_HEADER")
    (root / f"{scene_id}_thumb_small.jpeg").write_bytes(b"\xff\xd8\xff")
    return root


def write_hls(directory, instrument, tile="T30SXH", day=260, **options):
    numbers = OLI_NUMBERS if instrument == "L30" else MSI_NUMBERS
    reflectance = make_reflectance()
    planes = {f"B{number:0>2}": encode_values(reflectance[name], 1e-4, 0, np.int16) for name, number in numbers.items()}
    planes |= dict.fromkeys(("B09", "B10", "SAA", "SZA", "VAA", "VZA"), make_mask(11, 11, np.int16))
    for suffix, plane in (planes | {"Fmask": make_mask(64, 72)}).items():
        write_raster(
            directory / f"HLS.{instrument}.{tile}.2019{day}T104500.v2.0.{suffix}.tif", plane, (), 30, **options
        )
    return directory


def write_planetscope(directory, band_count, is_surface_reflectance):
    names = (
        ["blue", "green", "red", "nir"]
        if band_count == 4
        else ["coastal", "blue", "blue", "green", "red", "red", "red", "nir"]
    )
    scales = np.full(band_count, 1e-4) if is_surface_reflectance else np.linspace(2e-5, 4e-5, band_count)
    reflectance = make_reflectance()
    bands = np.array([encode_values(reflectance[name], scale) for name, scale in zip(names, scales, strict=True)])
    prefix = "PSScene/20241030_101530_12_24a1_3B"
    band_suffix = "_8b" if band_count == 8 else ""
    asset = "AnalyticMS_SR" if is_surface_reflectance else "AnalyticMS"
    write_raster(directory / f"{prefix}_{asset}{band_suffix}_clip.tif", bands, (), 3)
    usable_data_mask = np.array([make_mask(1, 0), *[make_mask(0, 0)] * 4, make_mask(0, 1), *[make_mask(90, 0)] * 2])
    write_raster(directory / f"{prefix}_udm2_clip.tif", usable_data_mask, (), 3)
    elements = "".join(
        f"<ps:bandSpecificMetadata><ps:bandNumber>{number}</ps:bandNumber>"
        f"<ps:reflectanceCoefficient>{scale}</ps:reflectanceCoefficient></ps:bandSpecificMetadata>"
        for number, scale in enumerate(np.linspace(2e-5, 4e-5, band_count), 1)
    )
    metadata = f'<ps:EarthObservation xmlns:ps="urn:example">{elements}</ps:EarthObservation>'
    (directory / f"{prefix}_AnalyticMS{band_suffix}_metadata_clip.xml").write_text(metadata)
    (directory / "manifest.json").write_text("{}")
    return directory


def write_hyp3(directory, scale_letter):
    scene_id = f"S1A_IW_20190917T061000_DVP_RTC10_G_g{scale_letter}uned_1A2C"
    root = directory / scene_id
    convert = {"p": np.asarray, "a": np.sqrt, "d": lambda power: 10 * np.log10(power)}[scale_letter]
    planes = {name: convert(power) for name, power in make_backscatter().items()}
    planes |= {"ls_map": make_mask(1, 17), "rgb": np.array([make_mask(9, 9)] * 3)}
    planes |= dict.fromkeys(("dem", "inc_map", "area"), make_mask(3, 3))
    for suffix, plane in planes.items():
        write_raster(root / f"{scene_id}_{suffix}.tif", plane, (), nodata=0)
        (root / f"{scene_id}_{suffix}.tif.xml").write_text("<metadata/>")
    for suffix in (".README.md.txt", ".kmz", ".log", "_shape.shp"):
        (root / f"{scene_id}{suffix}").write_text("text")
    return root


def write_opera(directory):
    scene_id = "OPERA_L2_RTC-S1_T115-245714-IW1_20250418T141628Z_20250419T010229Z_S1A_30_v1.0"
    for suffix, plane in (make_backscatter(look_count=20) | {"mask": make_mask(0, 1)}).items():
        write_raster(directory / f"{scene_id}_{suffix}.tif", plane, (), 30)
    (directory / f"{scene_id}.h5").write_bytes(b"\x89HDF")
    return directory


def write_snap(directory):
    root = directory / "S1A_IW_GRDH_1SDV_20190917T061000_20190917T061025_029057_034C2E_1A2C_Cal_TC.data"
    planes = {f"Sigma0_{name}_db": 10 * np.log10(power) for name, power in make_backscatter().items()}
    for name, plane in (planes | {"layover_shadow_mask": make_mask(0, 2), "elevation": make_mask(9, 9)}).items():
        write_raster(root / f"{name}.img", plane, (), driver="ENVI")
    root.with_suffix(".dim").write_text("<Dimap_Document/>")
    return root
