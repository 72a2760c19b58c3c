"""Answering requests, and keeping versions loaded. `tfc.serving` is the way in.

A file of `protocols` translates a request for the `service`, which takes a `version` from the
`repository` and calls one of its `endpoint`s.
"""
