"""The stored form of configs, models, signatures, and sparse and ragged tensors.

Each pickles as a call of its class's ``_restore``, with a format number first. Stored pickles name
those methods, so they must stay, and read every older format.
"""

import pickle

FORMAT = 1
MODEL_FORMAT = 2
"""That of a model or a plain signature. Format 1 had no fingerprint of the model's files."""


def check_format(cls: type, format_number: int, latest: int = FORMAT) -> None:
    if format_number not in range(1, latest + 1):
        raise pickle.UnpicklingError(f"{cls.__name__} format {format_number} needs a newer tfc")
