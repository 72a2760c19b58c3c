"""Whether TensorFlow puts oneDNN's kernels in the place of its own."""

import functools
from pathlib import Path

from tfc._capi import defaults, loader
from tfc._capi.library import library_info


@functools.cache
def onednn_is_on() -> bool:
    return defaults.onednn_is_enabled(loader.load(Path(library_info().path)))
