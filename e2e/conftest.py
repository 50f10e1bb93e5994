"""Fixtures for tests with real clients. One gateway, browser and JupyterLab serve them all."""

import pytest
from support.browser import start_browser
from support.gateway import start_gateway
from support.lab import open_lab


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    with start_gateway(tmp_path_factory.mktemp("gateway")) as started:
        yield started


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("chromium")) as started:
        yield started


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory, gateway, browser):
    with open_lab(tmp_path_factory.mktemp("lab"), gateway, browser) as page:
        yield page


@pytest.fixture
def lab(shared_lab):
    """JupyterLab's page, with no notebook open."""
    shared_lab.focus()
    yield shared_lab
    shared_lab.close_all()
