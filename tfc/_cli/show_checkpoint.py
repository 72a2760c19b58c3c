"""What ``tfc show`` says of a checkpoint's tensors."""

import math
from pathlib import Path
from typing import Any

from tfc._cli.tables import printable, table
from tfc._formats import model_files
from tfc._formats.checkpoint import index, paths
from tfc._formats.description.reading import find_meta_file
from tfc._formats.dtypes import BY_CODE


def prefix_without_graph(path: Path) -> Path | None:
    """Return the prefix, if `path` means a checkpoint that holds only tensors."""
    if model_files.saved_model_file(path) or find_meta_file(path):
        return None
    if path.is_dir() and not (any(path.glob("*.index")) or any(path.glob("*.ckpt*"))):
        return None
    return paths.find_prefix(path)


def tensors_report(prefix: Path) -> dict[str, Any]:
    entries = index.read_index(prefix)
    dtypes = {code: dtype.name for code, dtype in BY_CODE.items()}
    tensors = {
        name: {"dtype": dtypes.get(entry.dtype_code), "shape": entry.shape}
        for name, entry in entries.items()
    }
    return {"prefix": str(prefix), "tensors": tensors}


def tensors_text(report: dict[str, Any]) -> str:
    tensors = report["tensors"]
    elements = sum(math.prod(tensor["shape"]) for tensor in tensors.values())
    rows = [[name, tensor["dtype"] or "", tensor["shape"]] for name, tensor in tensors.items()]
    title = f"Tensors of {printable(report['prefix'])} ({elements:,} elements)"
    return f"{title}\n{table(rows or [['none']], '  ')}"
