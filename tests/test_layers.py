"""Imports run one way through the rooms, and raw FFI stays in one of them."""

import ast
import graphlib
import re

from tests.support import ROOT

# From the bottom up. A room may import from its own line and from those before it.
ROOMS = [
    {"_formats", "errors"},
    {"_capi"},
    {"_runtime", "ops"},
    {"_optimize"},
    {"_data"},
    {"_model", "__init__"},
    {"_serving", "serving", "spark"},
    {"_cli", "__main__"},
]
ALLOWED = {part: set().union(*ROOMS[: i + 1]) for i, parts in enumerate(ROOMS) for part in parts}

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
    return module.split(".")[1]


IMPORTS = {module: set(imports_in(ast.parse(source))) for module, source in SOURCES.items()}
OWN_IMPORTS = {
    module: {module_of(name) for name in names if name.split(".")[0] == "tfc"}
    for module, names in IMPORTS.items()
}


def test_no_room_imports_from_a_higher_one():
    upward = [
        (module, imported)
        for module, names in OWN_IMPORTS.items()
        for imported in names
        if part_of(imported) not in ALLOWED[part_of(module)]
    ]
    assert upward == []


def test_the_installer_needs_nothing_compiled():
    imported = set().union(*(OWN_IMPORTS[name] for name in SOURCES if "._cli.install." in name))
    assert {part_of(name) for name in imported} <= {"_cli", *ROOMS[0]}


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(OWN_IMPORTS).static_order()) == SOURCES.keys()


def test_raw_ffi_stays_in_the_c_api_layer():
    raw = re.compile(r"\b(cffi|ctypes(?!\.util)|_declarations|load_library)\b")
    users = {module for module, names in IMPORTS.items() if any(map(raw.search, names))}
    users |= {module for module, source in SOURCES.items() if re.search(r"\.TFE?_\w+\(", source)}
    outside = {module for module in users if not module.startswith("tfc._capi.")}
    # That one is a script for a child process, and must work before anything is built.
    assert outside == {"tfc._cli.install.probe"}


def test_tensorflow_is_never_imported():
    assert not [
        name for names in IMPORTS.values() for name in names if name.startswith("tensorflow")
    ]
