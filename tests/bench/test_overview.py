"""The inputs of the default suite."""

from PIL import Image

from sipcv.bench.context import SuiteContext, load_photos
from sipcv.bench.suites.overview import _prepare_progressive_files


def test_progressive_inputs_are_read_unmodified_and_others_are_encoded(photos, tmp_path):
    encoded_files = _prepare_progressive_files(SuiteContext(*load_photos(photos, 20), tmp_path))
    assert encoded_files
    for file in encoded_files:
        with Image.open(file) as image:
            assert image.info["progressive"]

    with Image.open(photos / "0.jpg") as image:
        image.save(photos / "posted.jpg", progressive=True)
    assert _prepare_progressive_files(SuiteContext(*load_photos(photos, 20), tmp_path)) == [str(photos / "posted.jpg")]
