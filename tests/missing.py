"""What a test does when a tool that it needs is not on this machine."""

import os

import pytest

PREFIX = "NOT TESTED: "


def missing(reason):
    """Skip the test, loudly. With ODDWATCH_TEST_REQUIRE=1, fail it."""
    if os.environ.get("ODDWATCH_TEST_REQUIRE") == "1":
        pytest.fail(f"{reason}, and ODDWATCH_TEST_REQUIRE=1", pytrace=False)
    pytest.skip(f"{PREFIX}{reason}")
