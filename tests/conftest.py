import pytest
from helpers import make_scene, save_image


@pytest.fixture(scope="session")
def labels_csv(tmp_path_factory):
    """A table of 60 synthetic photos: 40 in the train split and 20 in the test split. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("labelled")
    lines = ["file,split,event,wet"]
    for index in range(60):
        label = index % 2
        file_name = f"{'wet' if label else 'dry'}/{index}.jpg"
        split = "train" if index < 40 else "test"
        save_image(directory / file_name, make_scene(index, flooded=label), quality=90)
        lines.append(f"{file_name},{split},storm{index // 2 % 4},{label}")
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory / "labels.csv"


@pytest.fixture
def photos(tmp_path):
    """A directory of six distinct synthetic photos."""
    for index in range(6):
        save_image(tmp_path / "photos" / f"{index}.jpg", make_scene(100 + index, flooded=index % 2))
    return tmp_path / "photos"


@pytest.fixture(scope="session", autouse=True)
def temporary_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SIPCV_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
