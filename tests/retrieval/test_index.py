"""`ImageIndex` finds edited copies of synthetic photos, and rejects photos that share only an overlay."""

import pickle

import cv2
import numpy as np
import pytest

from sipcv.retrieval import ImageFeatures, ImageIndex, voting
from sipcv.retrieval.extraction import EXTRACTORS, extract_local_features, mirror_frames
from sipcv.retrieval.segments import Segment


def make_photo(seed):
    """Return 400×300 pixels of noise at several scales."""
    generator = np.random.default_rng(seed)
    layers = [generator.standard_normal((3 * size, 4 * size)) for size in (2, 5, 12, 25)]
    total = sum(cv2.resize(layer, (400, 300), interpolation=cv2.INTER_CUBIC) for layer in layers)
    return (128 + 22 * total).clip(0, 255).astype(np.uint8)


def draw_text(image, rows, level=255):
    image = image.copy()
    for row in rows:
        cv2.putText(image, f"FLOOD {row} NEWS LIVE", (8, row), cv2.FONT_HERSHEY_DUPLEX, 1.1, level, 3)
    return image


def add_banner(photo):
    return draw_text(np.vstack([photo[:220], np.full((80, 400), 30, np.uint8)]), [252, 290])


def add_frame(photo):
    frame = make_photo(99)
    frame[45:-45, 60:-60] = cv2.resize(photo, (280, 210))
    return frame


def add_watermark(photo):
    return cv2.addWeighted(photo, 0.6, draw_text(photo, [50, 150, 250]), 0.4, 0)


def make_screenshot(photo):
    screenshot = draw_text(np.full((800, 400), 250, np.uint8), [40, 90, 140, 560, 620, 680, 740], level=0)
    screenshot[200:500] = photo
    return screenshot


def warp_perspective(photo):
    return cv2.warpPerspective(photo, np.array([[0.9, 0.1, 10], [0.05, 1, 5], [0.0005, 0.0002, 1]]), (400, 300))


def search_summary(index, image, **options):
    return [(match.name, match.inlier_count, match.matrix.tolist()) for match in index.search(image, **options)]


EDITS = {
    "jpeg": lambda photo: cv2.imdecode(cv2.imencode(".jpg", photo[::2, ::2], [cv2.IMWRITE_JPEG_QUALITY, 30])[1], 0),
    "low contrast": lambda photo: photo // 6 + 100,
    "quarter": lambda photo: photo[150:, :200],
    "rotation": lambda photo: cv2.warpAffine(photo, cv2.getRotationMatrix2D((200, 150), 37, 1), (400, 300)),
    "perspective": warp_perspective,
    "text": lambda photo: draw_text(photo, [40, 160, 285]),
    "screenshot": make_screenshot,
    "mirror, crop and banner": lambda photo: add_banner(cv2.resize(photo[30:270, 360:40:-1], (400, 300))),
}


@pytest.fixture(scope="module")
def records():
    return [ImageIndex().extract(make_photo(seed)) for seed in range(8)]


@pytest.fixture
def index(records):
    index = ImageIndex()
    index.add_features(records)
    return index


@pytest.mark.parametrize("edit", EDITS)
def test_search_finds_edited_copy(index, edit):
    matches = index.search(EDITS[edit](make_photo(3)))
    assert [(match.index, match.is_mirrored) for match in matches] == [(3, "mirror" in edit)]


def test_match_describes_mirrored_crop(index):
    (match,) = index.search(make_photo(2)[60:240, 100:300][:, ::-1])
    np.testing.assert_allclose(
        match.matrix / match.matrix[2, 2], [[-0.5, 0, 0.75], [0, 0.6, 0.2], [0, 0, 1]], atol=0.01
    )
    np.testing.assert_allclose([match.query_fraction, match.indexed_fraction], [1, 0.3], atol=0.01)
    np.testing.assert_allclose(match.indexed_outline.min(axis=0), [0.25, 0.2], atol=0.01)


def test_search_finds_each_photo_of_collage(index):
    collage = np.block([[make_photo(1), make_photo(50)], [make_photo(51), make_photo(6)]])
    assert sorted(match.index for match in index.search(collage)) == [1, 6]


@pytest.mark.parametrize("photo_count", [1, 6])
@pytest.mark.parametrize("add_template", [add_banner, add_frame, add_watermark, make_screenshot])
def test_shared_template_matches_only_same_photo(add_template, photo_count):
    index = ImageIndex()
    index.add(add_template(make_photo(seed)) for seed in range(photo_count))
    assert index.search(add_template(make_photo(20))) == []
    assert [match.index for match in index.search(add_template(make_photo(0)))] == [0]


def test_search_finds_photo_that_is_indexed_50_times(index, records):
    index.add_features([records[4]] * 49)
    assert len(index.search(make_photo(4)[:200, :300], top=100)) == 50


@pytest.mark.parametrize("posting_limit", [1500, 10**6])
def test_results_do_not_depend_on_segments(index, records, posting_limit, monkeypatch):
    monkeypatch.setattr(voting, "_MAX_SCANNED_POSTINGS", posting_limit)
    segments = [Segment.from_features(part) for part in (records[:1], records[1:6], records[6:])]
    split_index = ImageIndex.from_segments(index.vocabulary, segments, index.names)
    query = np.hstack([make_photo(0), make_photo(7)])
    assert search_summary(split_index, query) == search_summary(index, query) != []


def test_merge_equals_segment_of_kept_records(records):
    segments = [Segment.from_features(records[:3]), Segment.from_features(records[3:])]
    merged = Segment.merge(segments, np.arange(8) % 2 == 1)
    np.testing.assert_equal(vars(merged), vars(Segment.from_features(records[1::2])))


def test_repeated_addition_keeps_few_segments(records):
    index = ImageIndex()
    for count in range(1, 65):
        index.add_features(records[:1])
        assert len(index.segments) <= count.bit_length()


def test_search_ignores_removed_and_excluded_images(index):
    index.remove([1])
    assert len(index) == 7
    assert index.search(make_photo(1)) == index.search(make_photo(2), exclude=[2]) == []
    assert pickle.loads(pickle.dumps(index)).search(make_photo(2))[0].index == 2


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (1, 9000), (9000, 2), (20, 3000), (300, 400)])
def test_degenerate_image_has_no_false_match(index, shape):
    blank = np.full(shape, 7, np.uint8)
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert ImageIndex().search(noise) == index.search(noise) == []
    index.add([blank, noise])
    assert index.search(blank) == []
    assert {match.index for match in index.search(noise)} <= {9}


def test_invalid_input_adds_nothing(index):
    with pytest.raises(TypeError, match="single image"):
        index.add(make_photo(0))
    with pytest.raises(ValueError, match="one name for each"):
        index.add([make_photo(0)], ["a", "b"])
    with pytest.raises(ValueError, match="at least one pixel"):
        index.add([make_photo(0), np.zeros((0, 5), np.uint8)])
    assert len(index) == len(index.names) == 8


def test_record_round_trips_through_bytes(records):
    data = records[0].to_bytes()
    np.testing.assert_equal(vars(ImageFeatures.from_bytes(data)), vars(records[0]))
    with pytest.raises(ValueError, match="bytes"):
        ImageFeatures.from_bytes(data[:-1])


def test_corrupt_segment_is_rejected_or_ignored(index):
    arrays = vars(index.segments[0])
    with pytest.raises(ValueError, match="offsets"):
        Segment(**arrays | {"offsets": arrays["offsets"] * 2})
    segment = Segment(**arrays | {"codes": arrays["codes"] | np.uint64(0xFF << 56)})
    assert ImageIndex.from_segments(index.vocabulary, [segment], index.names).search(make_photo(0)) == []


@pytest.mark.parametrize("name", EXTRACTORS)
def test_mirrored_features_equal_features_of_mirrored_image(name):
    photo = make_photo(0)
    extractor = EXTRACTORS[name]
    frames, descriptors = extract_local_features(photo, extractor, 300)
    expected = extract_local_features(photo[:, ::-1].copy(), extractor, 300)
    nearest = (extractor.mirror(descriptors) @ expected.descriptors.T).argmax(axis=1)
    errors = np.abs(mirror_frames(frames, 4 / 3) - expected.frames[nearest])[:, :2].max(axis=1)
    assert np.mean(errors < 0.01) > 0.4


def test_quantisation_equals_exhaustive_search():
    vocabulary = ImageIndex().vocabulary
    descriptors = extract_local_features(make_photo(0), EXTRACTORS[vocabulary.extractor], 101).descriptors
    projected = descriptors @ vocabulary.projection[:-1].astype(float) + vocabulary.projection[-1]
    depth = vocabulary.centres.shape[2]
    nearest = []
    for half, centres in enumerate(vocabulary.centres):
        values = projected[:, half * depth : (half + 1) * depth]
        nearest.append(np.square(values[:, None] - centres).sum(axis=2).argmin(axis=1))
        values -= centres[nearest[-1]]
    words, signatures = vocabulary.quantise(descriptors)
    np.testing.assert_array_equal(words[:, 0], 256 * nearest[0] + nearest[1])
    np.testing.assert_array_equal(signatures[:, 0], (projected @ vocabulary.rotation > 0) @ (1 << np.arange(48)))
