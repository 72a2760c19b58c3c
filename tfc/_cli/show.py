"""``tfc show``. It reads only protocol buffers, so it needs no library and knows no ops."""

import argparse
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tfc._cli import function_list, snippets
from tfc._cli.show_checkpoint import prefix_without_graph, tensors_report, tensors_text
from tfc._cli.tables import printable, table
from tfc._formats.checkpoint.paths import has_values
from tfc._formats.description import SignatureSpec, Stored, TensorSpec, choose, read_all
from tfc._formats.description.composite_inputs import whole_inputs
from tfc._formats.description.description import ADD_SIGNATURES
from tfc._formats.description.specs import likely_signature
from tfc._formats.graphs import WITH_DEFAULT, find_ends
from tfc._formats.suggest import choices

Report: TypeAlias = dict[str, Any]
"""What ``--json`` prints, and what the tables are made from."""


def main(args: argparse.Namespace) -> None:
    if prefix := prefix_without_graph(args.model):
        if args.signature is not None or args.tags:
            raise ValueError(f"{args.model} is a checkpoint, which has no signatures or tags")
        listing = {"format": "checkpoint", **tensors_report(prefix)}
        print(json.dumps(listing, indent=2) if args.json else tensors_text(listing))
        return
    found = read_all(args.model)
    graphs = [_graph(graph, args, needs_tags=len(found) > 1) for graph in _chosen(found, args)]
    description, graph_def = found[0]
    if description.format == "saved_model":
        report: Report = {"format": description.format, "meta_graphs": graphs}
        sections = [text for graph in graphs for text in _meta_graph_text(graph)]
    else:
        report = {"format": description.format, **graphs[0]}
        title = (
            f"{description.format.replace('_', ' ').capitalize()} of {len(graph_def.node):,} nodes"
        )
        sections = [title, *_ends_text(report)]
        if description.checkpoint and has_values(description.checkpoint):
            report |= tensors_report(description.checkpoint)
            sections.insert(1, tensors_text(report))
    print(json.dumps(report, indent=2) if args.json else "\n\n".join(sections))


def _chosen(found: list[Stored], args: argparse.Namespace) -> list[Stored]:
    shown = found if args.tags is None else [choose(found, args.tags)]
    if args.signature is None:
        return shown
    if having := [graph for graph in shown if args.signature in graph.description.signatures]:
        return having
    names = sorted({name for graph in shown for name in graph.description.signatures})
    raise ValueError(
        f"no signature {args.signature!r}; {choices(args.signature, names, 'signatures')}"
    )


def _graph(stored: Stored, args: argparse.Namespace, needs_tags: bool) -> Report:
    description, graph_def = stored
    tags = description.tags if needs_tags else None
    is_exported = description.format == "saved_model" and bool(description.signatures)
    placeholders, outputs = ([], []) if is_exported else find_ends(graph_def)
    optional = {node.name for node in placeholders if node.op == WITH_DEFAULT}
    signatures = {
        name: _signature(args.model, tags, spec, {*optional, *spec.defaults})
        for name, spec in description.signatures.items()
        if args.signature in (None, name)
    }
    report = {
        "tags": description.tags,
        "tensorflow_version": description.tensorflow_version,
        "default_signature": description.default_signature,
        "signatures": signatures,
        "functions": {} if args.signature else function_list.report(description),
    }
    if is_exported:
        return report
    likely = likely_signature("", graph_def)
    calls = (signature["python"] for signature in signatures.values())
    return report | {
        "inputs": _specs(likely.inputs, optional),
        "outputs": {node.name: {"op": node.op} for node in outputs},
        "python": next(calls, None) or snippets.session_call(args.model, tags, likely, optional),
    }


def _signature(
    path: Path, tags: Sequence[str] | None, spec: SignatureSpec, optional: Collection[str]
) -> Report:
    features = {name: feature for feature, name in spec.aliases.items()}
    wholes = {name: item for name, item in whole_inputs(spec).items() if len(item.members) > 1}
    return {
        "inputs": _specs(spec.inputs, optional),
        "outputs": _specs(spec.outputs),
        "groups": {
            name: {
                **_specs({name: item.spec})[name],
                "inputs": item.members,
                "guessed": item.is_guess,
            }
            for name, item in wholes.items()
        },
        "features": features,
        "python": snippets.signature_call(path, tags, spec, optional),
    }


def _specs(specs: Mapping[str, TensorSpec], optional: Collection[str] = ()) -> Report:
    return {
        name: {
            "dtype": spec.dtype and spec.dtype.name,
            "shape": spec.shape,
            "kind": spec.kind,
            "tensors": spec.tensor_names,
            **({"optional": True} if name in optional else {}),
        }
        for name, spec in specs.items()
    }


def _meta_graph_text(graph: Report) -> Iterator[str]:
    tags = printable(",".join(graph["tags"])) or "none"
    version = printable(graph["tensorflow_version"])
    yield f"Tags: {tags}" + (f" (saved by TensorFlow {version})" if version else "")
    for name, signature in graph["signatures"].items():
        rows = [*_rows("input", signature["inputs"]), *_rows("output", signature["outputs"])]
        remark = " (the default)" if name == graph["default_signature"] else ""
        yield f"Signature {printable(name)}{remark}\n{table(rows, '  ')}"
        if notes := list(_notes(signature)):
            yield "\n".join(notes)
        yield _python_text(signature)
    yield from function_list.text(graph["functions"], bool(graph["signatures"]))
    if not (graph["signatures"] or graph["functions"]):
        yield f"No signatures, so tensors go by their names in the graph.\n{ADD_SIGNATURES}"
        yield from _ends_text(graph)


def _notes(signature: Report) -> Iterator[str]:
    for name, group in signature["groups"].items():
        parts = printable(", ".join(group["inputs"]))
        verb = "seems to take" if group["guessed"] else "takes"
        yield f"  {printable(name)} {verb} one {group['kind']} value for all of {parts}"
    for name, feature in signature["features"].items():
        yield f"  {printable(name)} also goes by {printable(feature)}"


def _ends_text(ends: Report) -> Iterator[str]:
    inputs = [row[1:-1] for row in _rows("input", ends["inputs"])]
    outputs = [[name, output["op"]] for name, output in ends["outputs"].items()]
    yield f"Placeholders\n{table(inputs or [['none']], '  ')}"
    yield f"Likely outputs\n{table(outputs or [['none']], '  ')}"
    yield _python_text(ends)


def _rows(role: str, specs: Report) -> Iterator[list[str]]:
    for name, spec in specs.items():
        dtype, kind = spec["dtype"] or "", "" if spec["kind"] == "dense" else spec["kind"]
        shape = "any shape" if spec["shape"] is None else str(spec["shape"])
        if spec["kind"] in ("operation", "composite"):
            shape = ""
        remark = ", optional" if "optional" in spec else ""
        yield [role, name, f"{kind} {dtype}".strip(), shape + remark, " ".join(spec["tensors"])]


def _python_text(report: Report) -> str:
    # Not indented, so that it can be pasted as it is.
    return f"# In Python, with zeros in place of your data:\n{report['python']}"
