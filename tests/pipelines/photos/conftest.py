import pytest
from browser_pages import (
    CHROMIUM_PATH,
    FIREFOX_PATH,
    VIEWPORTS,
    ChromiumPage,
    FirefoxPage,
    launch_chromium,
    launch_firefox,
)


def pytest_collection_modifyitems(items):
    """Mark every browser and size but one as extras, which keeps `make test` short."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("page") in ("chromium-phone", "firefox-laptop", "firefox-phone"):
            item.add_marker(pytest.mark.extras)


# Playwright runs an event loop in the main thread, which must not outlive the module: Dask would detect it.
@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. The test is skipped without it or Playwright."""
    pytest.importorskip("playwright.sync_api")
    if CHROMIUM_PATH is None:
        pytest.skip("Chromium is not installed")
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    """Headless Firefox. The test is skipped without it or Marionette."""
    pytest.importorskip("marionette_driver.marionette")
    if FIREFOX_PATH is None:
        pytest.skip("Firefox is not installed")
    with launch_firefox(tmp_path_factory.mktemp("firefox") / "log") as driver:
        yield driver


@pytest.fixture(params=["chromium-laptop", "chromium-phone", "firefox-laptop", "firefox-phone"])
def page(request):
    """A `BrowserPage` with empty storage, in each browser at each size. An uncaught error fails the test."""
    browser_name, size_name = request.param.split("-")
    if browser_name == "chromium":
        browser_page = ChromiumPage(request.getfixturevalue("browser"), VIEWPORTS[size_name])
    else:
        browser_page = FirefoxPage(request.getfixturevalue("firefox"), VIEWPORTS[size_name])
    yield browser_page
    assert browser_page.close() == []
