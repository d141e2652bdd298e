"""The rooms import in one direction, none assigns another's globals, and torch stays out of what reads a capture."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest
from support import ROOT

SOURCE = ROOT / "src" / "whyoom"
OUTSIDE = "cli fixing analysis report importers launch"
INSIDE = "runtime.loops runtime.knobs runtime.device runtime.host runtime.values runtime.observe runtime.process"

# What each room may import, beside itself and `core`.
ROOMS = {
    "core": "",
    "remedies": "torch",
    "importers": "",
    "report": "",
    "analysis": "report importers",
    "fixing": "analysis report importers",
    "launch": "",
    "cli": OUTSIDE,
    "runtime.process": "torch",
    "runtime.observe": "torch runtime.process",
    "runtime.values": "torch runtime.process runtime.observe",
    "runtime.host": "torch runtime.process runtime.observe runtime.values",
    "runtime.device": "torch runtime.process runtime.observe runtime.values runtime.host",
    "runtime.knobs": "torch runtime.process runtime.observe runtime.values runtime.host runtime.device remedies",
    "runtime.loops": "torch runtime.process runtime.observe runtime.values runtime.host runtime.device",
    "integrations": f"torch fixing analysis report {INSIDE}",
    # Above the rooms: what starts each of the job's processes, and the package's own few files.
    "runtime": INSIDE,
    "": f"{OUTSIDE} {INSIDE} remedies integrations",
}
FILES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def innermost(module, packages):
    return max((package for package in packages if f"{module}.".startswith(f"{package}.")), key=len, default=None)


def room(module):
    return module if module == "torch" else innermost(module.removeprefix("whyoom."), ROOMS) or ""


@pytest.fixture(scope="module")
def nodes():
    return {module: list(ast.walk(ast.parse(path.read_text()))) for module, path in FILES.items()}


def bound(nodes):
    """Each imported name and what it stands for, also where a function imports it, or only the type checker."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield (
                    alias.asname or alias.name,
                    f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name,
                )


@pytest.fixture(scope="module")
def imports(nodes):
    known = [*FILES, "torch"]
    return {module: {innermost(name, known) for _, name in bound(nodes[module])} - {None, module} for module in FILES}


def test_every_folder_is_a_room():
    loose = {module for module in FILES if room(module) in ("", "runtime")}
    names = "__main__ recording runtime runtime.startup runtime.boot.sitecustomize"
    assert loose == {"whyoom", *(f"whyoom.{name}" for name in names.split())}


def test_a_room_imports_only_what_it_may(imports):
    assert not [
        f"{module} imports {used}"
        for module, every in imports.items()
        for used in every
        if room(used) not in (room(module), "core", *ROOMS[room(module)].split())
    ]


def test_there_is_no_circle(imports):
    assert set(graphlib.TopologicalSorter(imports).static_order()) == {*FILES, "torch"}


def test_no_room_hides_an_import(nodes):
    by_name = re.compile(r"\b(import_module|__import__|iter_modules|walk_packages)$")
    assert not [
        f"{module}:{node.lineno}"
        for module in FILES
        if room(module) not in ("", "runtime")
        for node in nodes[module]
        if (isinstance(node, ast.ImportFrom) and node.level)
        or (isinstance(node, ast.Call) and by_name.search(ast.unparse(node.func)))
    ]


def changed(node):
    """The name whose attribute this statement or call sets, if it does."""
    if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
        return ast.unparse(node.value)
    if isinstance(node, ast.Call) and node.args:
        sets = re.fullmatch(r"(setattr|delattr|patches\.(replace|provide|wrap|around))", ast.unparse(node.func))
        return sets and ast.unparse(node.args[0])
    return None


def test_no_module_assigns_anothers_globals(nodes):
    """Nor the fields of another room's objects."""
    found = []
    for module in FILES:
        ours = {name: meant for name, meant in bound(nodes[module]) if innermost(meant, FILES)}
        ours = {name: meant for name, meant in ours.items() if "torch_compat.operators." not in meant}  # torch's own
        theirs = {name for name, meant in ours.items() if meant in FILES or room(meant) != room(module)}
        found += [f"{module}:{node.lineno}" for node in nodes[module] if changed(node) in theirs]
    assert not found


def test_only_torch_compat_names_torchs_compiled_module(nodes):
    """A remedy is exempt, since it runs in users' training code and may import nothing of the runtime."""
    assert not [
        f"{module}:{node.lineno}"
        for module in FILES
        if "torch_compat" not in module and room(module) != "remedies"
        for node in nodes[module]
        if (isinstance(node, ast.Attribute) and node.attr == "_C")
        or (isinstance(node, ast.Import | ast.ImportFrom) and re.search(r"\b_C\b", ast.unparse(node)))
    ]


def test_no_command_loads_torch():
    code = """
import importlib, pkgutil, sys
for package in sys.argv[1:]:
    for found in pkgutil.walk_packages(importlib.import_module(f"whyoom.{package}").__path__, f"whyoom.{package}."):
        importlib.import_module(found.name)
from whyoom.core import libraries
assert libraries.knobs() and libraries.registered("advice") and libraries.registered("levers")
print(sorted({"torch", "numpy"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", code, *OUTSIDE.split()], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
