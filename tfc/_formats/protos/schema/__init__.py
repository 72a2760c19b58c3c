"""The fields of TensorFlow's messages that tfc touches, each as its number and its type.

A name may differ from TensorFlow's where that message is nested, or is a view of part of one.
"""

from tfc._formats.protos.schema.enums import ENUMS
from tfc._formats.protos.schema.examples import EXAMPLES
from tfc._formats.protos.schema.graphs import GRAPHS
from tfc._formats.protos.schema.models import MODELS
from tfc._formats.protos.schema.objects import OBJECTS
from tfc._formats.protos.schema.ops import OPS
from tfc._formats.protos.schema.serving import SERVING
from tfc._formats.protos.schema.sessions import SESSIONS
from tfc._formats.protos.schema.tensors import TENSORS

__all__ = ["ENUMS", "MESSAGES"]

MESSAGES: dict[str, dict[str, tuple[int, str]]] = (
    TENSORS | OPS | GRAPHS | MODELS | OBJECTS | EXAMPLES | SESSIONS | SERVING
)
