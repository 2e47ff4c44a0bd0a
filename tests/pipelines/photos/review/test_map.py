"""The map of the review page: clusters, navigation, frame and labels."""

import itertools

import numpy as np
import pytest
from helpers import invoke_cli

geo_files = pytest.importorskip("geo_files")
rasterio_warp = pytest.importorskip("rasterio.warp")

PINS = "#map-viewport .pin"
BROWSER_SAMPLE = pytest.mark.parametrize("page", ["chromium-phone", "firefox-laptop"], indirect=True)
CLUSTER_SIZE = 30
PLACE_COUNT = 60


def to_lon_lat(point):
    x, y = geo_files.to_utm(point)
    (longitude,), (latitude,) = rasterio_warp.transform(geo_files.UTM, "EPSG:4326", [x], [y])
    return longitude, latitude


def write_page(directory, positions, *options, old_ranks=()):
    """Write a page of posts, ranked in the order of ``positions``. The first half is flagged."""
    lines = ["text,status,flood,longitude,latitude,time"]
    for rank, (longitude, latitude) in enumerate(positions, 1):
        year = 2010 if rank in old_ranks else 2024
        lines.append(f"post {rank},ok,{1 - rank / len(positions)},{longitude},{latitude},{year}-10-30T10:00")
    (directory / "scores.csv").write_text("\n".join(lines))
    invoke_cli("report", directory / "scores.csv", "-o", directory / "page.html", "--since", "2024-01-01", *options)
    return directory / "page.html"


@pytest.fixture(scope="module")
def cluster_page(tmp_path_factory):
    """Ranks 1 to 3 are separate, and rank 3 is old. The other 30 share a position."""
    positions = [(9.5, 47.1), (9.505, 47.1), (9.51, 47.1), *[(9.52, 47.11)] * CLUSTER_SIZE]
    return write_page(tmp_path_factory.mktemp("cluster"), positions, old_ranks={3})


@pytest.fixture(scope="module")
def flood_page(tmp_path_factory):
    """Forty photos in one neighbourhood, a flood and places 3 km east of it, and rank 2 thousands of km away."""
    directory = tmp_path_factory.mktemp("flood")
    water = [geo_files.make_box_feature(3000, 0, 3200, 2000)]
    water_path = geo_files.write_features(directory / "water.geojson", water, "Polygon")
    roads_path = geo_files.write_features(directory / "roads.geojson", [([(0, 1000), (4000, 1000)], {})])
    places = [
        ((3500 + 5 * index, 1000), {"name": f"Village number {index}", "population": index})
        for index in range(PLACE_COUNT)
    ]
    places_path = geo_files.write_features(directory / "places.geojson", places, "Point")
    verdicts_path = directory / "verdicts.gpkg"
    access_path = directory / "access.gpkg"
    origin = ",".join(map(str, to_lon_lat((0, 1000))))
    invoke_cli("passability", "predict", roads_path, "--water", water_path, "-o", verdicts_path)
    invoke_cli("passability", "access", verdicts_path, "--from", origin, "--places", places_path, "-o", access_path)
    positions = [to_lon_lat(point) for point in np.random.default_rng(0).uniform((0, 900), (200, 1100), (40, 2))]
    positions.insert(1, (20, 10))
    return write_page(directory, positions, "--water", water_path, "--roads", verdicts_path, "--access", access_path)


def open_map(page, path):
    page.open(path)
    if page.get_rectangle("#toggle-map")["width"]:
        page.click("#toggle-map")
        page.wait_for_frame()


def get_rectangles(page, selector):
    script = "selector => [...document.querySelectorAll(selector)].map(node => node.getBoundingClientRect().toJSON())"
    return page.evaluate(script, selector)


def get_centre(page, selector):
    box = page.get_rectangle(selector)
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def select_pin(rank):
    return f"{PINS}[title^='#{rank} ']"


def has_overlap(first, second):
    return all(first[a] < second[b] and second[a] < first[b] for a, b in (("left", "right"), ("top", "bottom")))


def test_cluster_shows_count_and_most_urgent_state_and_lists_photos(page, cluster_page):
    open_map(page, cluster_page)
    assert page.get_texts(PINS) == ["", "", "", str(CLUSTER_SIZE)]
    assert all("#" in text for text in page.get_texts(".map-label.ranks"))
    assert page.get_texts(f"{PINS} .above-threshold") == ["", "", str(CLUSTER_SIZE)]
    assert len(page.get_texts(f"{select_pin(3)} .not-current")) == 1
    page.click(PINS, 3)
    assert [text.split()[0] for text in page.get_texts("#cluster-list button")] == [f"#{n}" for n in range(4, 34)]
    page.click("#cluster-list button", CLUSTER_SIZE - 1)
    assert page.get_text(".current .rank") == "#33"
    page.click(".current [data-label='1']")
    assert page.get_texts(f"{PINS} .confirmed") == [str(CLUSTER_SIZE)]

    page.set_value("#filter", "old")
    page.wait_until_idle()
    assert page.get_texts(PINS) == [""]
    assert "Hidden by the filter: 32" in page.get_text("#map-note")
    assert "33 of 33" in page.get_text("#printed-map-note")


@pytest.mark.parametrize("page", ["chromium-phone", "firefox-phone"], indirect=True)
def test_hit_area_of_pin_never_covers_another(page, tmp_path):
    open_map(page, write_page(tmp_path, np.random.default_rng(0).uniform((9.5, 47.1), (9.53, 47.11), (40, 2))))
    script = """selector => {
        document.querySelector("#map-viewport").scrollIntoView({ block: "center" });
        return [...document.querySelectorAll(selector)].map((pin) => {
            const { x, y, width } = pin.getBoundingClientRect();
            const offsets = [[0, 0], [-15, 0], [15, 0], [0, -15], [0, 15]];
            const hits = offsets.map(([dx, dy]) => document.elementFromPoint(x + width / 2 + dx, y + width / 2 + dy));
            return width >= 44 && hits.every((hit) => (hit?.closest(".pin") ?? pin) === pin);
        });
    }"""
    results = page.evaluate(script, PINS)
    assert len(results) > 5
    assert all(results)
    assert sum(int(text or 1) for text in page.get_texts(PINS)) == 40


@BROWSER_SAMPLE
def test_card_links_to_pin_and_map_pans_and_zooms(page, cluster_page):
    page.open(cluster_page)
    page.click("#grid .map-link", 1)
    assert page.is_on_screen(f"{select_pin(2)}[aria-current=true]")
    start = get_centre(page, select_pin(2))
    page.drag(start.tolist(), np.add(start, (30, 20)).tolist())
    page.wait_for_frame()
    assert get_centre(page, select_pin(2)) - start == pytest.approx((30, 20), abs=1.5)

    page.evaluate("() => document.querySelector('#map-viewport').focus()")
    page.press("0")
    page.wait_for_frame()
    first = get_centre(page, select_pin(1))
    distance = get_centre(page, select_pin(3))[0] - first[0]
    page.press("ArrowLeft")
    page.wait_for_frame()
    assert get_centre(page, select_pin(1)) - first == pytest.approx((60, 0), abs=1)
    page.press("-")
    page.wait_for_frame()
    assert get_centre(page, select_pin(3))[0] - get_centre(page, PINS)[0] == pytest.approx(distance / 2, abs=1)
    page.press("0")
    page.wait_for_frame()
    page.press("Tab", "Tab", "Tab", "Enter")
    assert page.get_text(".current .rank") == "#3"


def test_touch_drags_pinches_and_taps(browser, cluster_page):
    with browser.new_context(viewport={"width": 390, "height": 900}, has_touch=True, is_mobile=True) as context:
        tab = context.new_page()
        tab.goto(cluster_page.as_uri())
        tab.tap("#toggle-map")
        session = context.new_cdp_session(tab)

        def move_fingers(*steps):
            for event_type, points in zip(
                ("touchStart", "touchMove", "touchMove", "touchEnd"), (*steps, []), strict=True
            ):
                touches = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
                session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touches})
                tab.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")

        def locate_pin(rank):
            box = tab.locator(select_pin(rank)).bounding_box()
            return np.array([box["x"], box["y"]]) + box["width"] / 2

        start = locate_pin(2)
        move_fingers([start], [np.add(start, (20, -20))], [np.add(start, (40, -40))])
        centre = locate_pin(2)
        assert centre - start == pytest.approx((40, -40), abs=1)
        distance = centre[0] - locate_pin(1)[0]
        move_fingers(*([centre - (offset, 0), np.add(centre, (offset, 0))] for offset in (40, 50, 60)))
        assert locate_pin(2)[0] - locate_pin(1)[0] == pytest.approx(1.5 * distance, abs=2)
        tab.touchscreen.tap(*locate_pin(2))
        tab.wait_for_selector(".current .rank:text-is('#2')", timeout=5000)


@BROWSER_SAMPLE
def test_frame_contains_flood_and_accounts_for_outlier_and_labels(page, flood_page):
    open_map(page, flood_page)
    viewport = page.get_rectangle("#map-viewport")
    places = get_rectangles(page, "#map-viewport .map-symbols .cut-off")
    assert len(places) == PLACE_COUNT
    assert all(has_overlap(box, viewport) for box in [*places, page.get_rectangle("#map-viewport .flooded")])
    for note in ("#map-note", "#printed-map-note"):
        assert "Far outside the map: #2 (10.00000, 20.00000)" in page.get_text(note)
    labels = get_rectangles(page, "#map-viewport .map-label")
    discs = get_rectangles(page, f"{PINS} > span")
    assert not any(itertools.starmap(has_overlap, itertools.combinations(labels + discs, 2)))
    name_count = len(page.get_texts("#map-viewport .map-label.cut-off"))
    assert 0 < name_count < PLACE_COUNT
    assert f"No room for {PLACE_COUNT - name_count} place names" in page.get_text("#map-note")
    for view in ("#map-viewport", "#printed-maps"):
        assert f"Village number {PLACE_COUNT - 1}" in page.get_texts(f"{view} .map-label.cut-off")
    printed_ranks = " ".join(page.get_texts("#printed-maps .ranks")).split()
    assert {"#1", *(f"#{rank}" for rank in range(3, 9))} <= set(printed_ranks)

    page.click("#zoom-photos")
    page.wait_for_frame()
    assert len(page.get_texts(PINS)) > 8
    page.click("#grid .map-link", 1)
    assert page.is_on_screen(select_pin(2))


@pytest.mark.parametrize("page", ["chromium-laptop"], indirect=True)
def test_map_spans_antimeridian(page, tmp_path):
    open_map(page, write_page(tmp_path, [(179.99, -16.8), (-179.99, -16.8)]))
    assert get_centre(page, select_pin(2))[0] - get_centre(page, select_pin(1))[0] > 200
    assert page.get_text("#map-viewport .scale-bar") == "500 m"


@pytest.mark.parametrize("page", ["chromium-laptop"], indirect=True)
def test_rank_label_separates_old_photos(page, tmp_path):
    page.open(write_page(tmp_path, [(9.5, 47.1)] * 8, old_ranks={2, 3}))
    assert page.get_texts("#map-viewport .map-label.ranks") == ["#1 #4\nmay be old: #2 #3"]


@pytest.mark.parametrize("page", ["chromium-phone", "firefox-phone"], indirect=True)
def test_first_screen_of_phone_has_photo_and_toggles_expand(page, cluster_page):
    page.open(cluster_page)
    assert page.is_on_screen("#grid .image")
    for name in ("notes", "map"):
        assert page.get_rectangle(f"#{name}")["height"] == 0
        page.click(f"#toggle-{name}")
        assert page.get_rectangle(f"#{name}")["height"] > 0
