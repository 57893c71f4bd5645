"""Today's programs have every flag, setting, route, metric, JSON key and API version on record."""

import pytest

from tests.released import surface


@pytest.fixture(scope="module")
def observed():
    return surface.observed()


def test_nothing_that_was_recorded_is_gone(observed):
    assert surface.listed(surface.recorded() - observed) == []


def test_whatever_is_new_is_recorded(observed):
    new = surface.listed(observed - surface.recorded())
    assert new == [], "run `python -m tests.released record`"


def test_every_command_that_prints_json_is_tried(observed):
    headings = {heading for heading, _ in observed}
    with_flag = {heading for heading, line in observed if line == "--json"}
    groups = {heading for heading, line in observed if line.startswith("command ")}
    untried = {it for it in with_flag - groups if f"JSON of {it}" not in headings}
    assert untried == set(), "add it to tests/released/outputs.py"
