"""OpenVINO's C library, and the op through which TensorFlow runs what that has compiled.

OpenVINO's Python package is never imported, since it sends telemetry.
"""

import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from tfc._capi import native, system
from tfc._capi.calls import address_of, api
from tfc._capi.library import library_info
from tfc._capi.threads import fork_error

OP = "_TfcRegion"
OLDEST = (2026, 5)
"""The tests decide which ops a region may hold, and have run on no earlier release."""
_INSTALL = "pip install 'tensorflow-cffi[openvino]'"


class OpenVinoError(Exception):
    """OpenVINO is missing, or refuses a network."""


class Runtime(NamedTuple):
    """The OpenVINO in use, and what it says of the processor."""

    version: str
    processor: str
    capabilities: tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    """A compiled network. A node names it by `number`, which is valid while this is held."""

    number: int
    owner: object


@functools.cache
def runtime() -> Runtime:
    """Load OpenVINO and register the op, or raise OpenVinoError."""
    version, file = _find()
    api()
    if native.is_forked():
        raise fork_error()
    try:
        native.start_openvino(functools.partial(_address, system.load(file)))
        processor = native.openvino_property("FULL_DEVICE_NAME").strip()
        capabilities = native.openvino_property("OPTIMIZATION_CAPABILITIES").split()
    except (OSError, RuntimeError) as error:
        raise OpenVinoError(f"OpenVINO {version} does not load: {_cause(error)}") from None
    return Runtime(version, processor, tuple(capabilities))


def compile_region(
    network: Path,
    weights: Path,
    settings: Mapping[str, object],
    ranges: Iterable[tuple[float, float]],
    *,
    by_rows: bool,
) -> Region:
    """Compile the files of a network, whose kernel refuses an input outside its range."""
    runtime()
    properties = tuple((key, os.fsencode(str(value))) for key, value in settings.items())
    files = os.fsencode(network), os.fsencode(weights)
    try:
        return Region(*native.compile_region(*files, properties, tuple(ranges), by_rows))
    except RuntimeError as error:
        raise OpenVinoError(f"OpenVINO cannot compile it: {_cause(error)}") from None


def _find() -> tuple[str, Path]:
    try:
        package = metadata.distribution("openvino")
    except metadata.PackageNotFoundError:
        raise OpenVinoError(f"it needs the extra [openvino]: {_INSTALL}") from None
    version = package.version
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise OpenVinoError(
            "OpenVINO {} is older than {}.{}: {}".format(version, *OLDEST, _INSTALL)
        )
    folder = Path(str(package.locate_file("openvino/libs")))
    if not (file := min(folder.glob("libopenvino_c.*"), default=None)):
        raise OpenVinoError(f"OpenVINO {version} has no C library in {folder}")
    return version, file


def _address(openvino: system.Handle, name: str) -> int:
    if name.startswith("ov_"):
        library, culprit = openvino, "this OpenVINO"
    else:
        path, version, _ = library_info()
        library, culprit = system.load(Path(path)), f"libtensorflow {version}"
    if not (function := system.function(library, name, "void *")):
        raise OpenVinoError(f"{culprit} is too old for it, as it lacks {name}")
    return address_of(function)


def _cause(error: Exception) -> str:
    """OpenVINO first lists the places in its source through which an error has passed."""
    lines = (line.strip() for line in str(error).splitlines())
    return " ".join(line for line in lines if line and not line.startswith("Exception from"))
