import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.report.example import Example
from tests.report.reader import Reader

DESKTOP = {"viewport": {"width": 1280, "height": 900}}
CLIPBOARD = ["clipboard-read", "clipboard-write"]


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    return Example(tmp_path_factory.mktemp("page"))


# Not for the session: Playwright holds the event loop, which Snakemake needs in other tests.
@pytest.fixture(scope="module")
def open_report(problems):
    """Open a report offline. Any error, dialog or request for another file is a problem."""
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_page(atlas, fragment="", **device):
            context = browser.new_context(offline=True, permissions=CLIPBOARD, **DESKTOP | device)
            context.set_default_timeout(120_000)  # a busy machine takes long over the largest page
            page, address = context.new_page(), (atlas.path.parent / "report.html").as_uri()
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(error))
            page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
            own = (address, "data:", "blob:")
            page.on("request", lambda asked: asked.url.startswith(own) or problems.append(asked.url))
            page.goto(f"{address}#{fragment}")
            reader = Reader(page, atlas)
            page.wait_for_selector("#viewer[aria-busy=false]")
            reader.settle()
            return reader

        yield open_page
        browser.close()


@pytest.fixture(scope="module")
def problems():
    return []


@pytest.fixture(autouse=True)
def no_problems(problems):
    yield
    found, problems[:] = problems[:], []
    assert found == []


@pytest.fixture(scope="module")
def reader(open_report, example):
    """One page for a whole file of tests. Each begins with a `visit`, which sets the whole view."""
    return open_report(example.atlas)
