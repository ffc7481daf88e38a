import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def cases():
    """The folder of outside test data, which is not part of the repository."""
    folder = os.environ.get("DUALMDP_CASES")
    if not folder:
        pytest.skip("DUALMDP_CASES is not set")
    return Path(folder).resolve()


@pytest.fixture(params=["traced", "structured"])
def noise(request):
    """Runs a test twice: as by default, and with every pair sampled."""
    return request.param
