"""The pytest plugin behind ``scripts/test --quick``.

Most of the suite's time goes to starting processes, so a test is skipped as it starts one. The
oracle and the makers of test models are let through, since they start once for many tests.
"""

import os
import re
import sys
import threading

import pytest

SHARED_CHILDREN = re.compile(r"(oracle|models)_child\.py")
# These do their work in this process, or in workers that are not subprocesses.
SLOW = re.compile(
    r"tests/(model/deployment|fuzz|leaks)/|objects/test_against_tensorflow|public_models|_gib_"
    r"|out_of_memory|limit_on_a_row|long_kept_list|threads_share_a_convolution"
)


def skip_at_a_child(event, arguments):
    if (
        event == "subprocess.Popen"
        and "PYTEST_CURRENT_TEST" in os.environ
        and threading.current_thread() is threading.main_thread()
        and not SHARED_CHILDREN.search(str(arguments[1]))
    ):
        pytest.skip("quick mode: it starts a process")


def pytest_configure():
    sys.addaudithook(skip_at_a_child)


def pytest_runtest_setup(item):
    if SLOW.search(item.nodeid) or item.get_closest_marker("once"):
        pytest.skip("quick mode: it is slow")
