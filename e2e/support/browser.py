"""Headless Chromium."""

import os
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver

from support.processes import PATIENCE, program

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--window-size=1120,1190",
]
DOCS_IMAGES = Path(__file__).parents[2] / "docs" / "images"


@contextmanager
def start_browser(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in [*FLAGS, f"--user-data-dir={profile}"]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium won't start as root otherwise
    service = webdriver.ChromeService(executable_path=program("chromedriver"))
    with webdriver.Chrome(options=options, service=service) as browser:
        browser.set_script_timeout(PATIENCE)
        yield browser


def save_screenshot(browser, name, folder):
    """Save the page in folder, or in the docs when CELLBLOCK_SCREENSHOTS=1."""
    if os.environ.get("CELLBLOCK_SCREENSHOTS") == "1":
        folder = DOCS_IMAGES
    assert browser.save_screenshot(folder / name)
