"""Running graphs."""

from tfc._runtime.session.config import Config
from tfc._runtime.session.session import Device, PartialRun, Session
from tfc._runtime.session.step import Step
from tfc._runtime.session.trace import OpTime, Trace

__all__ = ["Config", "Device", "OpTime", "PartialRun", "Session", "Step", "Trace"]
