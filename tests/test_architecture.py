import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "sentspace_jax"
# A layer imports only from itself and those before it. The modules not named here come first.
LAYERS = [
    ["runtime", "solvers"],
    ["text"],
    ["models", "injection", "conditioning", "units", "teacher_forcing", "scoring", "decoding"],
    ["fitting", "training"],
    ["recovery", "space"],
    ["seq2seq"],
    ["analysis"],
    ["cli", "__main__"],
]


def layer(module):
    part = module.split(".")[1]
    return next((number for number, parts in enumerate(LAYERS, 1) if part in parts), 0)


@pytest.fixture(scope="module")
def imports():
    """For each module but the package's own, those of the package that it imports."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in PACKAGE.rglob("*.py")
    }
    del paths["sentspace_jax"]
    found = {}
    for module, path in paths.items():
        nodes = [
            node
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom)
        ]
        names = [
            (f"{node.module}.{name.name}", node.module) for node in nodes for name in node.names
        ]
        found[module] = {full if full in paths else source for full, source in names} & paths.keys()
    return found


def test_imports_point_one_way(imports):
    upward = [
        (one, other) for one in imports for other in imports[one] if layer(other) > layer(one)
    ]
    assert not upward
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_solvers_know_nothing_of_text_and_the_scheduler_nothing_of_jax(imports):
    used = {other for one in imports if ".solvers." in one for other in imports[one]}
    parts = {one.split(".")[1] for one in used}
    assert "base" in parts and parts <= {"base", "errors", "solvers", "status", "trees"}
    script = "import sys, sentspace_jax.fitting.scheduler; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


WITHOUT_EXTRAS = """
import importlib, sys
sys.modules.update(dict.fromkeys(["pandas", "matplotlib", "tokenizers", "huggingface_hub"]))
import sentspace_jax as ss
from sentspace_jax.errors import MissingExtraError
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except MissingExtraError as error:
        print(name, error)
try:
    ss.load("owner/model")
except MissingExtraError as error:
    print(error)
"""


def test_only_analysis_needs_an_extra_and_says_how_to_get_it(imports):
    lines = subprocess.check_output([sys.executable, "-c", WITHOUT_EXTRAS, *imports], text=True)
    *modules, hub = lines.splitlines()
    assert modules and hub.endswith("pip install 'sentspace-jax[transformers]'")
    for line in modules:
        assert ".analysis." in line and line.endswith("pip install 'sentspace-jax[study]'")
