"""Device names, as users spell them."""

import re

_DEVICE = re.compile(
    r"(?:/job:localhost(?:/replica:0)?(?:/task:0)?/|/)?(?:device:)?"
    r"(?P<type>(?!(?:job|replica|task)\b)[a-z]\w*)(?::(?P<index>\d{1,6}|\*))?",
    re.ASCII | re.IGNORECASE,
)


def device_name(device: object) -> str:
    """Return ``"/device:CPU:0"`` for that, ``"/cpu:0"``, ``"CPU:0"``, ``"cpu"`` and the like."""
    if not isinstance(device, str):
        raise TypeError(f"a device is a str, such as 'CPU:0', not {type(device).__name__}")
    if not (parts := _DEVICE.fullmatch(device)):
        raise ValueError(f"{device!r} is not a device of this process, such as 'CPU:0'")
    return f"/device:{parts['type'].upper()}:{parts['index'] or 0}"
