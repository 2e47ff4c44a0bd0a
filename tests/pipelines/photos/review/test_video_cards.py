"""The still, heat map and moments of a video under each concept."""

import base64
import io
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from helpers import make_scene, read_csv_rows
from PIL import Image

import sipcv
from sipcv.pipelines import photos

pytest.importorskip("av")

FRAME_COUNT = 52
# Ten moments of flood. The last is the best, and the second and fifth are the worst.
FLOOD_SCORES = dict(zip(range(1, 50, 5), [0.8, 0.6, 0.81, 0.82, 0.61, 0.83, 0.84, 0.85, 0.86, 0.99], strict=True))
PERSON_SCORES = {11: 0.9, 34: 0.95}
FRAMES = [make_scene(seed) for seed in range(FRAME_COUNT)]
READ_HEAT_MAP = "() => document.querySelector('#grid canvas').toDataURL()"


def get_frame_score(scores_by_start, second):
    return scores_by_start.get(second, scores_by_start.get(second - 1, 0))


def find_frame_index(data_url):
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))), float)
    return int(np.argmin([np.abs(pixels - frame).mean() for frame in FRAMES]))


def get_shown_frames(page, selector):
    page.wait_until("selector => document.querySelector(selector)?.src", selector)
    urls = page.evaluate("selector => [...document.querySelectorAll(selector)].map(image => image.src)", selector)
    return list(map(find_frame_index, urls))


def read_page_data(path):
    return json.loads(path.read_text(encoding="utf-8").split('type="application/json">')[1].split("</script>")[0])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with a video whose frame scores are replaced in the run record, its table and its page."""
    from media_files import write_clip

    directory = tmp_path_factory.mktemp("video")
    video = write_clip(directory / "clip.mp4", FRAMES, range(FRAME_COUNT))
    concepts = directory / "concepts.toml"
    concepts.write_text('[both]\nall_of = ["flood", "person"]')
    output = directory / "scores.csv"
    photos.score(video, "classical", output=output)
    with closing(sqlite3.connect(directory / "scores.sipcv-run")) as database, database:
        values = json.loads(database.execute("SELECT columns FROM files").fetchone()[0])
        for second, probabilities in values["frames"]:
            probabilities.update(dict.fromkeys(probabilities, 0))
            probabilities["flood"] = get_frame_score(FLOOD_SCORES, second)
            probabilities["person"] = get_frame_score(PERSON_SCORES, second)
        database.execute("UPDATE files SET columns = ?", (json.dumps(values),))
    photos.score(video, "classical", output=output, concepts=concepts, report=directory / "page.html")
    return directory


def test_video_counts_all_moments_includes_the_best_and_lists_the_omitted(page, directory):
    page.open(directory / "page.html")
    assert page.get_text("#grid .badges") == "video at 0:46, 10 moments"
    page.click("#grid .image")
    assert get_shown_frames(page, "#detail .interval img") == [1, 11, 16, 26, 31, 36, 41, 46]
    assert page.get_text("#detail .best") == "0:46 to 0:47, best"
    assert page.get_text(".video-note") == "Not shown: 2 of 10 moments, at 0:06 to 0:07, 0:21 to 0:22"


@pytest.mark.parametrize("page", ["chromium-laptop", "firefox-phone"], indirect=True)
def test_card_and_brief_show_the_selected_concept(page, directory):
    page.open(directory / "page.html")
    page.press("h")
    heat_maps = set()
    for name, second, caption in [
        ("person", 34, "video at 0:34, 2 moments"),
        ("both", 11, "video at 0:11, 1 moment"),
        ("flood", 46, "video at 0:46, 10 moments"),
    ]:
        page.click("#concepts button", page.get_texts("#concepts button").index(name))
        assert page.get_text("#grid .badges") == caption
        assert get_shown_frames(page, "#grid .image img") == [second]
        page.evaluate("() => dispatchEvent(new Event('beforeprint'))")
        assert get_shown_frames(page, "#brief-photos img") == [second]
        assert caption in page.get_text("#brief-photos").lower()
        heat_maps.add(page.evaluate(READ_HEAT_MAP))
    assert len(heat_maps) == 3


def test_heat_map_is_that_of_the_concepts_still(directory):
    (video,) = read_page_data(directory / "page.html")["photos"]
    still = video["stills"][video["videoViews"]["person"]["stillIndex"]]
    heat = np.frombuffer(base64.b64decode(still["heat"]["person"]), np.int8)
    correlations = {}
    for second in (11, 34, 46):
        expected_heat, _ = sipcv.heat_map(FRAMES[second], "person", "classical")
        resized_heat = np.asarray(Image.fromarray(expected_heat).resize(still["heatSize"], Image.Resampling.BOX))
        correlations[second] = np.corrcoef(heat, resized_heat.ravel())[0, 1]
    assert max(correlations, key=correlations.get) == 34


def test_report_reads_each_concepts_moments_from_the_run_record(directory, tmp_path):
    assert len(read_csv_rows(directory / "scores.csv")[0]["video_moments"].split()) == 10
    photos.report(directory / "scores.csv", tmp_path / "page.html")
    (video,) = read_page_data(tmp_path / "page.html")["photos"]
    assert video["videoViews"] == read_page_data(directory / "page.html")["photos"][0]["videoViews"]


@pytest.mark.parametrize("page", ["chromium-laptop"], indirect=True)
@pytest.mark.parametrize(
    ("has_record", "expected_caption"),
    [
        (True, "video at 0:46, chosen for flood"),
        (False, "video at 0:46, 10 moments, chosen for the table's sort concept"),
    ],
)
def test_page_without_frame_scores_names_the_concept_of_its_still(
    page, directory, tmp_path, has_record, expected_caption
):
    shutil.copy(directory / "scores.csv", tmp_path)
    if has_record:
        record_path = shutil.copy(directory / "scores.sipcv-run", tmp_path)
        with closing(sqlite3.connect(record_path)) as database, database:
            database.execute("UPDATE files SET columns = replace(columns, '0.99', '0.98')")  # As from another model.
    photos.report(tmp_path / "scores.csv", tmp_path / "page.html")
    page.open(tmp_path / "page.html")
    page.click("#concepts button", page.get_texts("#concepts button").index("person"))
    assert page.get_text("#grid .badges") == expected_caption
    page.click("#concepts button", 0)
    page.click("#grid .image")
    assert page.get_text("#detail .best") == "0:46 to 0:47, best"
