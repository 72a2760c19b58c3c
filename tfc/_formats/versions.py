"""The version of tfc, and the libtensorflow versions that it works with."""

import re

__version__ = "0.2.0"

OLDEST_TESTED = (2, 8)
NEWEST_TESTED = (2, 22)


def release_of(version: str) -> tuple[int, ...]:
    """Return the major and minor numbers of a version such as ``2.19.0-rc1``."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def is_supported(version: str) -> bool:
    """Tell whether libtensorflow `version` has the string layout and calls that tfc needs."""
    return release_of(version) >= OLDEST_TESTED


def is_tested(version: str) -> bool:
    """Tell whether libtensorflow `version` lies in the range that the test suite runs on."""
    return OLDEST_TESTED <= release_of(version) <= NEWEST_TESTED
