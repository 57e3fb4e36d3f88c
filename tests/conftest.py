import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of public data sets with answers from other programs."""
    folder = os.environ.get("SCOREBAND_REFERENCE")
    if not folder:
        pytest.skip("SCOREBAND_REFERENCE does not name a folder of reference cases")
    return Path(folder).resolve()
