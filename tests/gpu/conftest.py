"""Fixtures that open the GPU. They import late, so that collecting needs no driver."""

import math
import os

import pytest


@pytest.hookimpl(trylast=True)  # after `-m` has left some out
def pytest_collection_modifyitems(items):
    """xdist deals each worker an equal run of the tests. A long one goes to a run's start."""
    share = len(items) / int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    long = [item for item in items if item.get_closest_marker("long")]
    items[:] = [item for item in items if item not in long]
    for worker, item in enumerate(long):
        items.insert(math.ceil(worker * share), item)


@pytest.fixture(scope="session")
def device():
    from harness.gpu.device import current_device

    return current_device()


@pytest.fixture(scope="session")
def kernels(device):
    from harness.lab.check.kernels import lab_kernels

    return lab_kernels(device)


@pytest.fixture(scope="session")
def launcher(device):
    from harness.gpu.launcher import Launcher

    return lambda provider, problem: Launcher(provider.steps(problem, device.spec), device)


@pytest.fixture(scope="session")
def fault_of(kernels):
    """What the checker finds wrong with a runnable, on normal inputs and then on integers."""
    from harness.lab.check.bound import Inputs
    from harness.lab.check.checker import Checker

    def find(runnable, problem, scale=1.0):
        checker = Checker(problem, kernels)
        for inputs in (Inputs(1, scale=scale), Inputs(2, integers=True)):
            checker.load(inputs)
            if fault := checker.check(runnable).fault:
                return fault
        return None

    return find


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch
