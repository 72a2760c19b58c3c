"""The way from a call's named values to its named results, under every `Signature`."""

from tfc._runtime.signature.runner import Results, Runner

__all__ = ["Results", "Runner"]
