"""Finding a library in a folder, and reading the cache."""

import sys
from pathlib import Path

import pytest

from tests.support import run_python
from tfc._formats import cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux file names")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TFC_HOME", str(tmp_path))
    return tmp_path


def write(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "libtensorflow_cc.so.2",
        "libtensorflow.so",
        "lib/libtensorflow.so.2",
        "lib/libtensorflow_cc.so.2",
    ],
)
def test_the_library_is_found_in_each_layout(tmp_path, name):
    write((tmp_path / name).with_name("libtensorflow_framework.so.2"))
    assert cache.library_in(tmp_path) is None
    library = write(tmp_path / name)
    assert cache.library_in(tmp_path) == library


def test_the_c_library_is_preferred_to_condas_cpp_library(tmp_path):
    write(tmp_path / "lib/libtensorflow_cc.so.2")
    library = write(tmp_path / "lib/libtensorflow.so.2")
    assert cache.library_in(tmp_path) == library


def test_a_folder_that_cannot_be_read_has_no_library(tmp_path):
    assert cache.library_in(tmp_path / "missing") is None
    assert cache.library_in(tmp_path / ("long" * 100)) is None


def test_format_1_opens(home):
    """Users have this on their disks. Never change it: add a test for a new format."""
    write(home / "v1/current", b"linux-x86_64-798dfd3b4972\n")
    folder = home / "v1/linux-x86_64-798dfd3b4972"
    library = write(folder / "lib/libtensorflow_cc.so.2")
    assert cache.current_install() == folder
    assert cache.library_in(folder) == library
    assert cache.text_ops_folder(library) is None
    write(folder / "lib/text/tfc-receipt.json")
    assert cache.text_ops_folder(library) == folder / "lib/text"


@pytest.mark.parametrize("current", [b"", b"deleted\n", b"\xff\xfe", b"\0"])
def test_a_stale_or_damaged_selection_is_none(home, current):
    write(home / "v1/current", current)
    assert cache.current_install() is None


def test_looking_creates_nothing(home):
    assert cache.current_install() is None
    assert list(home.iterdir()) == []


def test_the_default_is_the_users_cache_folder(monkeypatch):
    monkeypatch.setenv("TFC_HOME", "")
    monkeypatch.setenv("XDG_CACHE_HOME", "/somewhere")
    assert cache.cache_folder() == Path("/somewhere/tfc")


def test_a_user_without_a_home_folder_has_no_install():
    code = """
        import os
        from tfc._formats import cache
        os.getuid = lambda: 54321  # As in a container run with --user.
        print(cache.current_install())
    """
    unset = dict.fromkeys(["HOME", "TFC_HOME", "XDG_CACHE_HOME"])
    assert run_python(code, env=unset) == "None\n"


def test_the_installer_needs_neither_numpy_nor_compiled_code():
    modules = run_python("import sys, tfc._cli.install; print(*sys.modules)").split()
    assert not {"numpy", "cffi", "tfc._capi"} & set(modules)
