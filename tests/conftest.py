"""What every test shares: a cache of its own, a quick Hypothesis, and the skip with no H100."""

import os
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from harness.spec.errors import MachineError

TESTS = Path(__file__).parent

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Through the environment, so that workers and child processes inherit the settings."""
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.setenv("PYTHONPATH", f"{TESTS.parent}{os.pathsep}{TESTS}", prepend=os.pathsep)
    folder = tempfile.TemporaryDirectory(prefix="gemm-staircase-")
    config.add_cleanup(folder.cleanup)
    environment.setenv("GEMM_STAIRCASE_TUNING", f"{folder.name}/tuning.json")
    if not os.environ.get("GEMM_STAIRCASE_CACHE"):
        environment.setenv("GEMM_STAIRCASE_CACHE", folder.name)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """None leaves it to xdist. With an H100 there are no workers, as `exclusive` tests will run."""
    return None if _why_no_h100() else 0


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the markers
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(TESTS / "gpu"):
            item.add_marker(pytest.mark.gpu)


@pytest.hookimpl(tryfirst=True)  # before any fixture touches the driver
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_h100()):
        pytest.skip(f"needs an H100: {reason}")


@cache
def _why_no_h100():
    from harness.gpu.device import current_device

    try:
        spec = current_device().spec
    except MachineError as error:
        return str(error).partition(":")[0]
    return None if spec.is_hopper else f"this GPU is the {spec.name}"


@pytest.fixture
def no_product_is_too_short(monkeypatch):
    """So that small layers take the path that large ones do."""
    monkeypatch.setattr("harness.torch.eager.FLOPS_THAT_HIDE_PYTHON", 0)
    monkeypatch.setattr("harness.torch.fusion.sites.ROWS_THAT_HIDE_PYTHON", 0)
