"""Takes the tutorial's pictures of the console: python -m tests.docs.make_pictures"""

import re

from playwright.sync_api import sync_playwright

from tests.docs.pages import DOCS
from tests.docs.reader import Reader
from tests.services.console.browser import chromium

FAILED_RUN = "6b523c1d27b96416"  # as the page calls it


def main():
    *parts, _ = re.split(r"!\[.*?\]\((.*?)\)", (DOCS / "tutorial.md").read_text())
    with (
        Reader() as reader,
        sync_playwright() as driver,
    ):
        page = chromium.launch(driver).new_page(viewport={"width": 1200, "height": 720})
        for text, picture in zip(parts[::2], parts[1::2], strict=True):
            reader.follow(text)
            path = f"/runs/{reader.ids[FAILED_RUN]}" if "run" in picture else "/"
            page.goto(reader.link.replace("/?", f"{path}?"))
            if "run" in picture:
                page.get_by_text("Show the failure").click()
            page.wait_for_timeout(1500)  # for the log and the graph
            page.screenshot(path=DOCS / picture)


if __name__ == "__main__":
    main()
