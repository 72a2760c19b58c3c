"""Imports run one way through the layers, and raw FFI stays in one of them."""

import ast
import graphlib
import re

from tests.support import ROOT

# From the bottom up. A part may import from its own line and from those before it.
LAYERS = [
    {"errors", "_versions", "_cache", "_dtypes", "_protos", "_formats", "_suggest"}
    | {
        "_pickles",
        "_fingerprint",
        "_locks",
        "_description",
        "_analysis.__init__",
        "_analysis.walk",
        "_analysis.ends",
    }
    | {"_checkpoint_files"},
    {"_capi"},
    {"_tensor", "_analysis"},
    {"_ops"},
    {"_graph"},
    {"_composites", "_example"},
    {"_session", "_eager", "_saving"},
    {"_route"},
    {"_objects", "_optimize", "_rows"},
    {"_callers"},
    {"_tables"},
    {"_scoring"},
    {"_model", "_checkpoint", "ops"},
    {"__init__"},
    {"_serving", "serving"},
    {"_cli"},
    {"__main__"},
]
ALLOWED = {part: set().union(*LAYERS[: i + 1]) for i, parts in enumerate(LAYERS) for part in parts}
ALLOWED["_install"] = {"_install", *LAYERS[0]}
ALLOWED["_cli"].add("_install")

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text()
    for path in ROOT.glob("tfc/**/*.py")
    if path.name != "_declarations.py"
}


def imports_in(node):
    """Yield the dotted name of all that is imported at run time, also inside functions."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child)


def module_of(name):
    """Return the file of ours that defines the dotted `name`, or else its package's."""
    candidates = (module for module in (name, f"{name}.__init__") if module in SOURCES)
    return next(candidates, None) or module_of(name.rpartition(".")[0])


def part_of(module):
    inner = module.removeprefix("tfc.")
    return inner if inner in ALLOWED else inner.split(".")[0]


IMPORTS = {module: set(imports_in(ast.parse(source))) for module, source in SOURCES.items()}
OWN_IMPORTS = {
    module: {module_of(name) for name in names if name.split(".")[0] == "tfc"}
    for module, names in IMPORTS.items()
}


def test_no_part_imports_from_a_higher_layer():
    upward = [
        (module, imported)
        for module, names in OWN_IMPORTS.items()
        for imported in names
        if part_of(imported) not in ALLOWED[part_of(module)]
    ]
    assert upward == []


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(OWN_IMPORTS).static_order()) == SOURCES.keys()


def test_raw_ffi_stays_in_the_c_api_layer():
    raw = re.compile(r"\b(cffi|ctypes(?!\.util)|_declarations|load_library)\b")
    users = {module for module, names in IMPORTS.items() if any(map(raw.search, names))}
    users |= {module for module, source in SOURCES.items() if re.search(r"\.TFE?_\w+\(", source)}
    outside = {module for module in users if not module.startswith("tfc._capi.")}
    # That one is a script for a child process, and must work before anything is built.
    assert outside == {"tfc._install.probe"}


def test_tensorflow_is_never_imported():
    assert not [
        name for names in IMPORTS.values() for name in names if name.startswith("tensorflow")
    ]
