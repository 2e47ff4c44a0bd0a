import pytest
from helpers import make_scene, save_image

from sipcv.pipelines import photos


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    """Four 480 × 360 images, saved as archive/0.png to 3.png in the working directory and indexed in a.sipcv-index."""
    monkeypatch.chdir(tmp_path)
    images = [make_scene(seed, height=360, width=480) for seed in range(4)]
    for number, image in enumerate(images):
        save_image(tmp_path / "archive" / f"{number}.png", image)
    photos.build_index("archive", output="a.sipcv-index", jobs=1)
    return images
