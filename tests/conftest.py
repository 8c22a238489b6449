import os
import signal
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from support import need

import labkit as lk
from labkit.bench.load import Load
from labkit.core import tuned
from labkit.ops import multiply
from labkit.planning import planner

# A shell starts a background job with SIGINT ignored, and the tests of the stop button need it.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "labkit",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # each step of shrinking could be a compile
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("labkit")
os.environ["LABKIT_TUNED"] = os.path.join(tempfile.gettempdir(), f"labkit-untuned-{os.getpid()}")


@pytest.hookimpl(tryfirst=True)  # so that `-m` sees these marks
def pytest_collection_modifyitems(items):
    """A test that needs a browser is slow. Of a sampled test, most cases are exhaustive."""
    seen = Counter()
    for item in items:
        if "server" in getattr(item, "fixturenames", ()):
            item.add_marker("slow")
        if sampled := item.get_closest_marker("sampled"):
            test = item.path, item.originalname, bool(item.get_closest_marker("slow"))
            if seen[test] % sampled.kwargs["every"]:
                item.add_marker("exhaustive")
            seen[test] += 1
        if item.get_closest_marker("exhaustive"):
            item.add_marker("slow")


@pytest.fixture
def rng():
    return np.random.default_rng(2026)


@pytest.fixture
def fresh_plans():
    """For a test that changes what plans are made from."""
    planner._kept_plan.cache_clear()
    multiply._shortcuts.clear()
    yield
    planner._kept_plan.cache_clear()
    multiply._shortcuts.clear()
    tuned._next_look = 0


@pytest.fixture
def to_device(device):
    import pyopencl as cl
    import pyopencl.array

    queue = cl.CommandQueue(context := cl.Context([device]))
    yield lambda x: cl.array.to_device(queue, x)
    del context


@pytest.fixture
def device():
    need(lk.devices(), "an OpenCL device")
    return lk.devices()[0]


@pytest.fixture(params=["cpu", "opencl"])
def backend(request):
    if request.param == "opencl":
        request.getfixturevalue("device")
    return request.param


@pytest.fixture
def quiet(monkeypatch):
    """Other tests run at the same time. For this one, the machine does not count as busy."""
    monkeypatch.setattr(Load, "taken", lambda self: 0.0)


@pytest.fixture
def busy(monkeypatch):
    monkeypatch.setattr(Load, "taken", lambda self: 1.0)


@pytest.fixture
def open_folder():
    """One that any user can read, which pytest's are not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
