import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side

import pytest
from helpers import User
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)
