from pathlib import Path

from sipcv.io.files.sidecars import SidecarIndex


def test_find_paths_returns_only_sidecars_of_the_raster(tmp_path):
    sidecar_names = {"a.1.tfw", "A.1.PRJ", "a.1.tifw", "a.1.wld", "a.1.tif.aux.xml", "a.1.tif.msk", "a.1.tif.ovr"}
    other_names = {"a.1.tif", "a.1.csv", "a.1.sipcv-run", "a.10.tfw", "a.tfw", "b.1.tfw"}
    for name in sidecar_names | other_names:
        (tmp_path / name).touch()

    paths = SidecarIndex().find_paths(str(tmp_path / "a.1.tif"))

    assert {Path(path) for path in paths} == {tmp_path / name for name in sidecar_names}
