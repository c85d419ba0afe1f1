"""A fixed share of ONNX's own node tests; tools/onnx_node_tests.py runs them all."""

import zlib

import pytest
from onnx_cases import check, counted_cases, known_failures

SHARES = 32
RUN_HERE = 4


def test_the_list_of_failures_names_real_cases_and_is_short():
    cases = counted_cases()
    assert set(known_failures()) <= set(cases)
    assert len(cases) > 2100 and len(known_failures()) < 0.05 * len(cases)


@pytest.mark.device
@pytest.mark.parametrize("part", range(RUN_HERE))
def test_a_share_of_the_cases_pass(part):
    # The cases take seconds to generate, so they are not made while tests are collected.
    names = [name for name in counted_cases() if zlib.crc32(name.encode()) % (SHARES * RUN_HERE) == part]
    assert names
    for name in sorted(set(names) - set(known_failures())):
        try:
            check(counted_cases()[name])
        except Exception as problem:
            problem.add_note(f"in {name}")
            raise


@pytest.mark.device
@pytest.mark.parametrize("name", [name for name in known_failures() if "float32_axis_0" in name or "pool" in name])
def test_a_listed_case_still_fails(name):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(counted_cases()[name])
