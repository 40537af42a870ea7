import os
import random

import numpy as np
import pytest
from hypothesis import settings

pytest_plugins = ["support.strictness"]

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup():
    """Keras seeds its initializers from these, so a test's weights do not depend on the order."""
    random.seed(0)
    np.random.seed(0)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Compiled kernels stay out of the user's cache."""
    os.environ["TENSORKILN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
