"""Finding a public record, or skipping the test that needs it."""

import os

import pytest

from rigs import DATA


def require_data():
    """Without the folder the test is skipped, or fails if RLS_REQUIRE_DATA is set."""
    if not DATA.is_dir():
        stop = pytest.fail if os.environ.get("RLS_REQUIRE_DATA") else pytest.skip
        stop("the public data folder ../shared/data is absent")


def public(relative):
    """A public file's path."""
    require_data()
    return DATA / relative
