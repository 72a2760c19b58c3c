"""Finding the fastest way to run a signature. Importing this package alone costs nothing."""

from pathlib import Path

DEFAULT_SECONDS = 60
PRECISIONS = ("float32", "bfloat16")
"""The first leaves the model's own as it is."""
DEFAULT_TOLERANCE = 0.01
"""For a lower precision."""
RECORD_FILE = Path("assets.extra", "tfc_route.json")
"""Where a saved model keeps its chosen route."""
MARK = "tfc_optimized"
"""A node of each stored graph. A record may be lost in a copy, or outlive its model in a folder."""
