from importlib.util import find_spec

import pytest

from benchmarks.published import PUBLISHED, criss_cross

SLOW = "lead time 4", "criss-cross"


@pytest.mark.parametrize("name", [x for x in PUBLISHED if not any(slow in x for slow in SLOW)])
def test_a_published_value_is_reproduced(name):
    if "icu-sepsis" in name and not find_spec("icu_sepsis"):
        pytest.skip("icu-sepsis is in the bench extra")
    result = PUBLISHED[name].solve()
    assert result.status == "certified"
    assert PUBLISHED[name].agrees(result.start_value), result.start_value


def test_the_criss_cross_network_is_near_its_published_value_with_short_buffers():
    assert criss_cross(places=16).start_value == pytest.approx(2.829, abs=0.01)
