"""``tfc doctor``. It imports no NumPy before the library, which could keep that from loading."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import tfc
from tfc._capi import lookup, plugins, system
from tfc._capi.library import LibraryInfo
from tfc._cli.arguments import USES_OF_EXTRAS
from tfc._cli.tables import table
from tfc._formats import cache, versions

_DISTRIBUTION = "tensorflow-cffi"
_PACKAGES = ("numpy", "cffi", "protobuf", "ml_dtypes")


def main(args: argparse.Namespace) -> None:
    # Before the load, after which the process would always have a library.
    named = lookup.named_by_user() or lookup.Place(lookup.VARIABLE, None, "not set")
    places = [named, lookup.in_process(), *lookup.in_folders()]
    try:
        info = tfc.library_info()
    except tfc.errors.LibraryError:
        _section("Places, in order", _places(places, None))
        _section("Versions", _software())
        _section("Extras", _extras())
        raise
    _section("Library", _library(info))
    _section("Places, in order", _places(places, info))
    _section("Versions", _software())
    _section("Extras", _extras())
    with tfc.Session(tfc.Graph(), tfc.Config(gpu_memory_growth=True)) as session:
        devices = [(device.type, device.name) for device in session.list_devices()]
    if all(kind == "CPU" for kind, _ in devices):
        from tfc._cli import gpu_report  # It imports NumPy.

        _section("Why no GPU is used", gpu_report.reasons(Path(info.path)))
    print(f"Devices\n{table(devices, '  ')}")


def _section(title: str, rows: Iterator[tuple[str, object]]) -> None:
    print(f"{title}\n{table(list(rows), '  ')}\n", flush=True)


def _library(info: LibraryInfo) -> Iterator[tuple[str, object]]:
    tested = "{}.{} to {}.{}".format(*versions.OLDEST_TESTED, *versions.NEWEST_TESTED)
    remark = "" if versions.is_tested(info.version) else f", outside the tested range of {tested}"
    yield "version", info.version + remark
    yield "file", info.path
    yield "chosen from", f"{info.source}, the first place with a library that loads"
    yield "text ops", cache.text_ops_folder(Path(info.path)) or "none from `tfc install --text`"
    for file, _ in plugins.plugin_files():
        yield "plugin", f"{file} ({'loaded' if system.loaded(file) else 'does not load'})"


def _places(places: list[lookup.Place], info: LibraryInfo | None) -> Iterator[tuple[str, object]]:
    for place in places:
        yield place.source, _finding(place.library, place.why_not, place.source, info)
    yield lookup.SYSTEM, _finding(_on_system(), "none known to it", lookup.SYSTEM, info)
    yield from _other_installs()


def _other_installs() -> Iterator[tuple[str, object]]:
    if current := cache.current_install():
        others = (folder for folder in sorted(current.parent.iterdir()) if folder != current)
        for library in filter(None, map(cache.library_in, others)):
            yield "cache, not selected", library


def _finding(
    library: Path | str | None, why_not: str, source: str, info: LibraryInfo | None
) -> str:
    if info and info.source == source:
        return f"{info.path} (in use)"
    return f"{library} (not in use)" if library else why_not


def _on_system() -> str | None:
    """Ask without loading, since a second build would crash the process."""
    from ctypes.util import find_library

    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    if library := next(filter(None, map(cache.library_in, map(Path, folders))), None):
        return str(library)
    return find_library("tensorflow") or find_library("tensorflow_cc")


def _software() -> Iterator[tuple[str, object]]:
    from importlib.metadata import version

    yield "tfc", tfc.__version__
    yield "Python", f"{platform.python_version()} ({sys.executable})"
    yield from ((name, version(name)) for name in _PACKAGES)
    yield "platform", platform.platform()


def _extras() -> Iterator[tuple[str, object]]:
    """Yield the state of each extra that the package's metadata lists."""
    from importlib.metadata import distributions, requires

    needs: dict[str, list[str]] = {}
    for line in requires(_DISTRIBUTION) or []:
        if match := re.match(r"([-.\w]+).*;.*\bextra == .([-\w]+)", line):
            needs.setdefault(match[2], []).append(match[1])
    for extra, names in needs.items():
        found = {name: next(iter(distributions(name=name)), None) for name in names}
        if missing := [name for name, package in found.items() if package is None]:
            yield f"[{extra}]", f"not installed; it needs {', '.join(missing)}"
            if use := USES_OF_EXTRAS.get(extra):
                yield "", f"for {use}, run `pip install '.[{extra}]'` in a clone of tfc"
        else:
            yield f"[{extra}]", ", ".join(f"{n} {p.version}" for n, p in found.items() if p)
