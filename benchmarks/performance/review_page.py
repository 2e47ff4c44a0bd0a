"""The time until a review page of 2,000 located photos is usable, and the time of one key press, in both browsers.

python -m benchmarks.performance.review_page PHOTOS

The page repeats the JPEG files under PHOTOS, each with a distinct digest and position. Its table has two concepts, so
that each ranks all of the photos, and no run record, so there are no heat maps.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.browser_pages import VIEWPORTS, ChromiumPage, FirefoxPage, launch_chromium, launch_firefox

PHOTO_COUNT = 2000
TARGET_SECONDS = 2
LOAD_COUNT = 3
KEY_PRESS_COUNT = 5
NAVIGATION_SECONDS = 0.5

# The time of the first frame in which the first card has its thumbnail.
MEASURE_LOAD = """async () => {
    const waitForFrame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    while (!document.querySelector("#grid img")?.naturalWidth) await waitForFrame();
    await waitForFrame();
    return performance.now() / 1000;
}"""
RECORD_KEY_PRESSES = """() => addEventListener("keydown", (event) => {
    const recordTime = () => (document.body.dataset.keyMilliseconds = performance.now() - event.timeStamp);
    requestAnimationFrame(() => setTimeout(recordTime));
}, { capture: true })"""
MEASURE_OVERVIEW = """() => {
    const startTime = performance.now();
    dispatchEvent(new Event("beforeprint"));
    document.body.getBoundingClientRect();
    return performance.now() - startTime;
}"""


def write_page(photo_directory, directory):
    source_paths = sorted(photo_directory.rglob("*.jpg"))
    if not source_paths:
        sys.exit(f"{photo_directory} has no .jpg files.")
    rng = np.random.default_rng(0)
    lines = ["file,status,flood,person,group,latitude,longitude"]
    for index, source_path in zip(range(PHOTO_COUNT), itertools.cycle(source_paths)):
        (directory / f"{index}.jpg").write_bytes(source_path.read_bytes() + str(index).encode())
        flood, person = rng.random(2)
        latitude, longitude = rng.normal((39.42, -0.41), 0.02)
        lines.append(f"{index}.jpg,ok,{flood},{person},{index},{latitude},{longitude}")
    (directory / "scores.csv").write_text("\n".join(lines))
    arguments = ["report", directory / "scores.csv", "-o", directory / "page.html", "--top", str(PHOTO_COUNT)]
    subprocess.run([sys.executable, "-m", "sipcv", *arguments], check=True)
    return directory / "page.html"


def measure_page(page, path):
    """Return the seconds to load, the milliseconds of the slowest key press, and those of the deferred update."""
    # The drivers' own navigation waits for the whole file, which a user does not.
    blank_path = path.with_name("blank.html")
    blank_path.write_text("<!doctype html>")
    page.open(blank_path)
    page.evaluate("url => { setTimeout(() => location.assign(url), 50); }", path.as_uri())
    time.sleep(NAVIGATION_SECONDS)
    load_seconds = page.evaluate(MEASURE_LOAD)
    page.click("#grid .name")
    page.evaluate(RECORD_KEY_PRESSES)
    key_milliseconds = []
    for _ in range(KEY_PRESS_COUNT):
        page.press("y")
        page.wait_for_frame()
        key_milliseconds.append(float(page.evaluate("() => document.body.dataset.keyMilliseconds")))
    assert len(page.get_texts("#grid .positive")) == KEY_PRESS_COUNT
    page.wait_until("count => document.querySelectorAll('#grid .rank').length === count", PHOTO_COUNT, timeout=30)
    overview_milliseconds = page.evaluate(MEASURE_OVERVIEW)
    assert page.close() == []
    return load_seconds, max(key_milliseconds), overview_milliseconds


def report_browser(name, page_class, browser, path):
    for size_name, viewport in VIEWPORTS.items():
        results = [measure_page(page_class(browser, viewport), path) for _ in range(LOAD_COUNT)]
        load_seconds, key_milliseconds, overview_milliseconds = np.median(results, axis=0)
        total_seconds = load_seconds + key_milliseconds / 1000
        print(
            f"{name}, {size_name}: load {load_seconds:.2f} s + key press {key_milliseconds:.0f} ms"
            f" = {total_seconds:.2f} s (target {TARGET_SECONDS} s); map and brief {overview_milliseconds:.0f} ms"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    photo_directory = parser.parse_args().photos
    with tempfile.TemporaryDirectory() as directory:
        path = write_page(photo_directory, Path(directory))
        print(f"{PHOTO_COUNT:,} photos, {path.stat().st_size / 1e6:.0f} MB; medians of {LOAD_COUNT} loads")
        with launch_chromium() as chromium:
            report_browser("Chromium", ChromiumPage, chromium, path)
        with launch_firefox(Path(directory) / "firefox.log") as firefox:
            report_browser("Firefox", FirefoxPage, firefox, path)


if __name__ == "__main__":
    main()
