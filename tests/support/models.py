"""The test models, made on first use and kept under ``build/``.

``python -m tests.support.models`` makes all that are missing, which is quicker than one by one.
"""

import functools
import hashlib
import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from tests.support.library import require_library
from tests.support.oracle import ORACLE_ENV, ORACLE_PYTHON
from tests.support.processes import ROOT, run

MAKER = ROOT / "scripts" / "make_test_models"
CACHE = ROOT / "build" / "test-models"


@functools.cache
def model_files():
    """Map each model's name to the file that makes it, which this process must not import."""
    return {
        name: source
        for source in MAKER.glob("[a-z]*.py")
        for name in re.findall(r"^@model.*\ndef (\w+)", source.read_text(), re.MULTILINE)
    }


def find_model(name):
    """Return the path of the model `name`, or skip if libtensorflow is too old for it."""
    [folder] = _make_families([model_files()[name]])
    entry = json.loads((folder / "index.json").read_text())[name]
    require_library(entry["minimum"])
    return folder / entry["path"]


def _folder_of(family):
    code = b"".join(path.read_bytes() for path in [family, *sorted(MAKER.glob("_*.py"))])
    return CACHE / f"{family.stem}-{hashlib.sha256(code).hexdigest()[:12]}"


def _make_families(families):
    """Return the folder of each file's models. One import of TensorFlow makes all that we lack."""
    folders = {family.stem: _folder_of(family) for family in families}
    CACHE.mkdir(parents=True, exist_ok=True)
    with ExitStack() as locks:
        missing = {}
        for family, folder in sorted(folders.items()):
            locks.enter_context(FileLock(folder.with_suffix(".lock")))
            # The index is written last, so a folder without one is left from an interrupted run.
            if not (folder / "index.json").exists():
                shutil.rmtree(folder, ignore_errors=True)
                missing[family] = str(folder)
        if missing:
            child = [ORACLE_PYTHON, "-P", Path(__file__).with_name("models_child.py")]
            run(*child, stdin=json.dumps(missing), env=ORACLE_ENV, timeout=500 * len(missing))
    return list(folders.values())


if __name__ == "__main__":
    _make_families(set(model_files().values()))
