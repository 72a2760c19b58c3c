"""A script: load the library named first, then the op libraries after it, and report as JSON."""

import ctypes
import json
import os
import sys


def main(library_path: str, *op_paths: str) -> None:
    library = ctypes.CDLL(library_path)
    library.TF_Version.restype = library.TF_Message.restype = ctypes.c_char_p
    library.TF_NewStatus.restype = ctypes.c_void_p
    failures = {}
    for path in op_paths:
        status = ctypes.c_void_p(library.TF_NewStatus())
        library.TF_LoadLibrary(os.fsencode(path), status)
        if library.TF_GetCode(status):
            failures[path] = os.fsdecode(library.TF_Message(status))
    print(json.dumps([library.TF_Version().decode(), failures]))


if __name__ == "__main__":
    main(*sys.argv[1:])
