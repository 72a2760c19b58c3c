"""The saved functions in ``tfc show``."""

from collections.abc import Mapping
from itertools import islice

from tfc._cli.tables import printable
from tfc._formats.description import Description
from tfc._model.objects.object_graph import ObjectGraph

_MOST_SHOWN = 20
"""A Keras 2 model has several for each of its layers."""
_MOST_BESIDE_SIGNATURES = 1000
"""The characters that functions may take, so that the signatures stay on the screen."""


def report(description: Description) -> dict[str, list[str]]:
    """Return the traces of each function that has any."""
    if not description.object_graph:
        return {}
    objects = ObjectGraph(description.object_graph)
    found = {name: objects.traces(number) for name, number in objects.functions().items()}
    return {name: [*dict.fromkeys(map(str, traces))] for name, traces in found.items() if traces}


def text(functions: Mapping[str, list[str]], has_signatures: bool) -> list[str]:
    sections = [
        "\n".join(map(printable, [f"Function {name}", *(f"  {trace}" for trace in traces)]))
        for name, traces in islice(functions.items(), _MOST_SHOWN)
    ]
    if has_signatures and sum(map(len, sections)) > _MOST_BESIDE_SIGNATURES:
        return [f"It also has {len(functions):,} saved function(s), which --json lists."]
    if len(functions) > _MOST_SHOWN:
        sections.append(f"--json lists all {len(functions):,} functions.")
    return sections
