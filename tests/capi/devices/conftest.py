"""A real pluggable device, built from ``host_device.c``."""

import functools
from pathlib import Path

import pytest

from tests.support import run, tf


def include_folder():
    return tf.sysconfig.get_include()


@pytest.fixture(scope="session")
def plugin(oracle, tmp_path_factory):
    """``plugin("XPU")`` is a library, alone in its folder, that adds two devices of that type."""

    @functools.cache
    def plugin(device_type):
        path = tmp_path_factory.mktemp("plugin") / "libhost_device.so"
        flags = ["-shared", "-fPIC", f'-DTYPE="{device_type}"', "-isystem", oracle(include_folder)]
        run("cc", *flags, Path(__file__).with_name("host_device.c"), "-o", path)
        return path

    return plugin
