import os
import shutil

import pytest
from playwright.sync_api import Error, sync_playwright


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            launched = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Chromium does not start: {error.message}")
        yield launched
        launched.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, or that of a result. The page must raise no error, and ask for nothing but itself."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, errors, requests = context.new_page(), [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.add(request.url.partition("#")[0]))

    def open_report(subject, findings=(), width=1280, address=""):
        path = subject if isinstance(subject, os.PathLike) else tmp_path / "report.html"
        if path is not subject:
            subject.save_report(path, findings)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri() + address)
        return page

    yield open_report
    context.close()
    assert (errors, len(requests)) == ([], 1)
