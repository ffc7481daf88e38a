import pytest

from benchmarks.published import PUBLISHED, criss_cross

# icu-sepsis is not installed with the tests.
LEFT_OUT = "lead time 4", "criss-cross", "icu-sepsis"


@pytest.mark.parametrize("name", [x for x in PUBLISHED if not any(part in x for part in LEFT_OUT)])
def test_a_published_value_is_reproduced(name):
    result = PUBLISHED[name].solve()
    assert result.status == "solved"
    assert PUBLISHED[name].agrees(result.start_value), result.start_value


def test_the_criss_cross_network_is_near_its_published_value_with_short_buffers():
    assert criss_cross(places=16).start_value == pytest.approx(2.829, abs=0.01)
