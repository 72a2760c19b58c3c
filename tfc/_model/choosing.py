"""Choosing what to run in a model, from the names of a signature and of outputs."""

from collections.abc import Sequence

from tfc._formats import protos
from tfc._formats.description import SignatureSpec
from tfc._formats.description.description import ADD_SIGNATURES
from tfc._formats.description.specs import likely_signature
from tfc._formats.suggest import choices
from tfc._model.loading import Loaded
from tfc._runtime.session.core import specs_of
from tfc._runtime.signature import Runner
from tfc._runtime.signature.runner import OpenRunner


def choose_runner(loaded: Loaded, name: str | None, fetches: Sequence[str]) -> Runner:
    """Return the signature `name` or the default, with only the outputs `fetches` if there are any.

    In a model without signatures of its own, or if `fetches` are the full names of tensors,
    inputs and outputs may be any tensors of the graph.
    """
    runners, description = loaded.runners, loaded.description
    if name is None and (not runners or _are_tensors(fetches, loaded)):
        return _between_tensors(loaded, fetches)
    chosen = description.default_signature if name is None else name
    if chosen is None or chosen not in runners:
        problem = "choose a --signature" if name is None else f"no signature {name!r}"
        raise ValueError(f"{problem}; {choices(name, runners, 'signatures')}")
    if description.format != "saved_model":
        return _between_tensors(loaded, fetches or [*runners[chosen].spec.outputs])
    return runners[chosen].select(fetches) if fetches else runners[chosen]


def _are_tensors(fetches: Sequence[str], loaded: Loaded) -> bool:
    outputs = {name for runner in loaded.runners.values() for name in runner.spec.outputs}
    return bool(fetches) and all(":" in name and name not in outputs for name in fetches)


def _between_tensors(loaded: Loaded, fetches: Sequence[str]) -> Runner:
    core, description = loaded.core, loaded.description
    if description.format != "saved_model" and description.signatures:
        (likely,) = description.signatures.values()
    else:
        likely = likely_signature("graph", protos.parse("GraphDef", core.graph.to_graph_def()))
    if not fetches and description.format != "saved_model":
        raise ValueError("the graph has no obvious output; name a tensor with --fetch")
    if not fetches:
        known = choices("", likely.outputs, "likely outputs")
        raise ValueError(
            f"the model has no signatures, so it needs --fetch; {known}. {ADD_SIGNATURES}"
        )
    placeholders = [name for name in likely.inputs if name not in core.obstacles]
    inputs, outputs = specs_of(core.graph, placeholders), specs_of(core.graph, fetches)
    return OpenRunner(core, SignatureSpec(likely.name, inputs, outputs))
