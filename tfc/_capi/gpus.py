"""The GPU settings, which the first session or eager op that may use a GPU fixes for the process.

TensorFlow makes one allocator for each GPU, and ignores what later sessions ask of it.
"""

import os
import warnings
from pathlib import Path

from tfc._capi import loader
from tfc._capi.graph import RawGraph
from tfc._capi.library import library_info
from tfc._capi.session import RawSession
from tfc._formats import cache, protos
from tfc._formats.protos import Message

_SETTINGS = {
    "visible_device_list": "visible_devices",
    "per_process_gpu_memory_fraction": "gpu_memory_fraction",
    "allow_growth": "gpu_memory_growth",
}
"""What `Config` calls each field of GPUOptions."""

_first: dict[str, bytes] = {}
_checked: dict[str, Message] = {}


def fix_options(config: Message) -> Message:
    """Return the process's GPUOptions, which are those of the ConfigProto if it is the first."""
    options = _first.setdefault("options", protos.serialize(config.gpu_options))
    return protos.parse("GPUOptions", options)


def note_session(config: Message, growth: bool | None) -> str | None:
    """Call this before making a session. Returns a warning if its settings come too late.

    `growth` is the user's own setting, since a ConfigProto cannot tell "off" from "not set".
    """
    if config.device_count.get("GPU") == 0:
        return None
    fixed = fix_options(config)
    asked = {field: getattr(config.gpu_options, field) or None for field in _SETTINGS}
    asked["allow_growth"] = asked["allow_growth"] or growth
    void = [
        name
        for field, name in _SETTINGS.items()
        if asked[field] not in (None, getattr(fixed, field))
    ]
    if not void:
        return None
    return (
        f"{' and '.join(void)} cannot take effect: the first session or eager op of a process "
        "fixes the GPU settings. Give them to a session or model before anything else runs."
    )


def warn_if_on_cpu(config: Message) -> None:
    """Warn, once, if a library from ``tfc install --gpu`` finds no GPU for this ConfigProto."""
    if config.device_count.get("GPU") == 0 or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    if _checked.setdefault("config", config) is not config:
        return
    folder = Path(library_info().path).parent
    if not (os.path.lexists(folder.parent / cache.CUDA) and (folder / cache.RECEIPT).exists()):
        return
    session = RawSession.of_graph(RawGraph(), protos.serialize(config))
    if all(kind != "GPU" for _, kind, _ in session.devices()):
        warnings.warn(
            f"the library in {folder} was installed for a GPU, but runs on the CPU: "
            f"{_why_no_gpu(folder)}. `tfc doctor` tells more, and CUDA_VISIBLE_DEVICES=-1 asks "
            "for the CPU.",
            RuntimeWarning,
            stacklevel=1,
        )


def _why_no_gpu(folder: Path) -> str:
    try:
        loader.load(Path("libcuda.so.1"))
    except OSError as error:
        return f"NVIDIA's driver does not load ({error})"
    requirements = folder / cache.CUDA_REQUIREMENTS
    if requirements.exists() and not (folder.parent / cache.CUDA).is_dir():
        return f"CUDA is not installed, as `pip install -r {requirements}` would do"
    return "the driver finds no GPU, or one of the libraries of CUDA and cuDNN does not load"
