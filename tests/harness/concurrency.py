"""A pytest plugin that runs a file's tests marked `concurrent` side by side, on threads.

It is for tests that mostly wait. They may take only parameters and `broker`, which they share.
"""

from concurrent.futures import Future, ThreadPoolExecutor

import pytest

THREADS = 5

_OUTCOME = pytest.StashKey[Future]()


def pytest_configure(config):
    config.addinivalue_line("markers", "concurrent: runs beside the file's other such tests")


def _is_concurrent(item):
    return item.get_closest_marker("concurrent") is not None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """The first such test runs all that were selected, and each then reports its own outcome."""
    if not _is_concurrent(pyfuncitem):
        return None
    if _OUTCOME not in pyfuncitem.stash:
        with ThreadPoolExecutor(THREADS) as pool:
            for item in pyfuncitem.session.items:
                if item.path == pyfuncitem.path and _is_concurrent(item):
                    parameters = item.callspec.params if hasattr(item, "callspec") else {}
                    broker = pyfuncitem.funcargs["broker"]
                    item.stash[_OUTCOME] = pool.submit(item.obj, broker=broker, **parameters)
    pyfuncitem.stash[_OUTCOME].result()
    return True
