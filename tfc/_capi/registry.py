"""The C API's registry of ops."""

import os
from collections.abc import Iterable
from pathlib import Path

from tfc._capi.calls import api, bytes_of, c_string, checked, create, fetch_proto
from tfc._capi.graph import RawGraph
from tfc._capi.validator import stop_validating_kernels
from tfc.errors import NotFoundError


def op_def(name: str) -> bytes | None:
    return _op_def(RawGraph(), name)


def unregistered(names: Iterable[str]) -> set[str]:
    empty = RawGraph()
    return {name for name in names if _op_def(empty, name) is None}


def _op_def(graph: RawGraph, name: str) -> bytes | None:
    try:
        return fetch_proto(api().TF_GraphGetOpDef, graph.pointer, c_string(name))
    except NotFoundError:
        return None


def op_list() -> bytes:
    return bytes_of(create(api().TF_GetAllOpList, release=api().TF_DeleteBuffer))


def kernel_list(name: str) -> bytes:
    lib = api()
    buffer = checked(lib.TF_GetRegisteredKernelsForOp, c_string(name), release=lib.TF_DeleteBuffer)
    return bytes_of(buffer)


def load_op_library(path: Path) -> bytes:
    """Register the ops and kernels in a file for good, and return an OpList of the ops."""
    lib = api()
    stop_validating_kernels()
    handle = checked(lib.TF_LoadLibrary, os.fsencode(path), release=lib.TF_DeleteLibraryHandle)
    return bytes_of(lib.TF_GetOpList(handle))
