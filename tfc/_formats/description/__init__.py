"""What a model's files say of it. Reading them needs no library."""

from tfc._formats.description.description import DEFAULT_SIGNATURE, Description
from tfc._formats.description.reading import Stored, Tags, choose, read, read_all
from tfc._formats.description.specs import SignatureSpec, TensorSpec

__all__ = [
    "DEFAULT_SIGNATURE",
    "Description",
    "SignatureSpec",
    "Stored",
    "Tags",
    "TensorSpec",
    "choose",
    "read",
    "read_all",
]
