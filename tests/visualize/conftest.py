import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def visit():
    """Opens a page in a laptop's window. No page may raise an error, or load anything but itself."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    events = []

    def opened(path):
        page = browser.new_page(viewport={"width": 1366, "height": 680})
        page.on("pageerror", events.append)
        page.on(
            "request", lambda one: (one.url.startswith("file:") and one.is_navigation_request()) or events.append(one)
        )
        page.goto(path.as_uri())
        if path.name == "report.html":
            page.wait_for_selector("[data-ready]")
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield opened
    assert not events
