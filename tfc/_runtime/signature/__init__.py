"""The way from a call's named values to its named results, under every `Signature`."""

from tfc._runtime.signature.route import Results, Route

__all__ = ["Results", "Route"]
