"""Answering requests, and keeping versions loaded. `tfc.serving` is the way in.

A file of `protocols` translates a request for the `service`, which takes a `version` from the
`repository` and calls one of its `endpoint`s. A `server` runs all that in one process,
and `workers` in several.
"""

from importlib.util import find_spec


def require(*packages: str) -> None:
    """Refuse to go on without these packages, which the extra ``serve`` brings."""
    for package in ("starlette", "prometheus_client", *packages):
        if not find_spec(package):
            reason = f"serving needs {package}; install tensorflow-cffi with its extra [serve]"
            raise ModuleNotFoundError(reason, name=package)
