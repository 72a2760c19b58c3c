"""TensorFlow's own nouns: tensors, ops, graphs, sessions, signatures and saving.

`walk` and `ends` read only protos and need no library, so this package imports nothing itself.
"""
