"""Fixtures that open a review page in headless Chromium."""

import pytest
from helpers import invoke_cli


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that writes and opens a report. Any error, dialog, log message or network request fails the test."""
    page = browser.new_context(viewport={"width": 1366, "height": 700}).new_page()
    unexpected_events = []

    def record_network_request(request):
        if not (request.url.startswith(("data:", "blob:", "file:")) or request.is_navigation_request()):
            unexpected_events.append(request)

    def open_page(*options, name="scores"):
        invoke_cli("report", tmp_path / f"{name}.csv", "-o", tmp_path / f"{name}.html", *options)
        page.goto((tmp_path / f"{name}.html").as_uri())
        return page

    page.on("pageerror", lambda error: unexpected_events.append(error))
    page.on("dialog", lambda dialog: unexpected_events.append(dialog.message))
    page.on("console", lambda message: unexpected_events.append(message.text))
    page.on("request", record_network_request)
    yield open_page
    page.context.close()
    assert unexpected_events == []
