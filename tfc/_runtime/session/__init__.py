"""Running graphs, and saving what a session holds."""

from tfc._runtime.session.config import Config
from tfc._runtime.session.session import Device, OpTime, PartialRun, Session, Trace
from tfc._runtime.session.step import Step

__all__ = ["Config", "Device", "OpTime", "PartialRun", "Session", "Step", "Trace"]
