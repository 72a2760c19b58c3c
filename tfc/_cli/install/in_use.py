"""The library that tfc would use in place of the cache's, which text ops must then match."""

import os
from importlib.util import find_spec
from pathlib import Path

from tfc._cli.install.check import check_library
from tfc._cli.install.receipt import intact_receipt
from tfc._cli.install.sources import Request, has_wheel, this_platform
from tfc._formats.cache import LIBRARIES, current_install, library_in


def library_before_cache() -> Path | None:
    """Return what ``TFC_LIBRARY`` names, or else the library of the `tensorflow` package."""
    if setting := os.environ.get("TFC_LIBRARY"):
        path = Path(setting).absolute()
        return library_in(path) or path
    package = find_spec("tensorflow")
    return library_in(Path(package.origin).parent) if package and package.origin else None


def request_matching(library: Path) -> Request:
    """Ask for the version of `library`, unless the cache has selected it or no wheel has it."""
    if not library_in(library.parent):
        return Request()
    request = Request(check_library(library.parent))
    selected = current_install()
    receipt = intact_receipt(selected / LIBRARIES) if selected else None
    is_selected = receipt is not None and request.accepts(receipt.version)
    return request if has_wheel(request.version, this_platform()) and not is_selected else Request()
