"""The objects, functions and variables of a SavedModel, run in the session of its signatures."""
