"""Finding the fastest way to run a signature. Importing this package alone costs nothing."""

from pathlib import Path

DEFAULT_SECONDS = 60
RECORD_FILE = Path("assets.extra", "tfc_route.json")
"""Where a saved model keeps its chosen route."""
MARK = "tfc_optimized"
"""A node of each stored graph. A record may be lost in a copy, or outlive its model in a folder."""
