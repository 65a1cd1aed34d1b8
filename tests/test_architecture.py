"""What import-linter's contracts in pyproject.toml cannot see."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "sentspace_jax"
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
]

JAX_PACKAGES = ("jax", "jaxlib")
PATCHERS = ("setattr", "delattr", "patch.object")


def dotted_name(node, imported):
    """Returns the full name of an expression such as `jnp.linalg.norm`, or "" for any other."""
    if isinstance(node, ast.Attribute):
        return f"{dotted_name(node.value, imported)}.{node.attr}"
    return imported.get(node.id, "") if isinstance(node, ast.Name) else ""


def liberties_with_jax(source):
    """Returns the private names of JAX that the source uses, and the names that it replaces."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {}
    used = []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                used.append(prefix + alias.name)
                bound = alias.name if alias.asname else alias.name.partition(".")[0]
                imported[alias.asname or bound] = prefix + bound

    replaced = []
    for node in nodes:
        if isinstance(node, ast.Attribute):
            names = used if isinstance(node.ctx, ast.Load) else replaced
            names.append(dotted_name(node, imported))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            used.append(node.value)  # as for `importlib.import_module`
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(PATCHERS):
            replaced.append(dotted_name(node.args[0], imported))
    private = [name for name in used if re.search(r"\._(?!_)", name)]
    return [name for name in private + replaced if name.partition(".")[0] in JAX_PACKAGES]


@pytest.mark.parametrize(
    "source",
    [
        "import jax._src.distributed",
        "from jax import _src",
        "def f():\n    from jax._src import distributed",
        "import jax as j\nj._src.distributed.global_state",
        "importlib.import_module('jax._src.compiler')",
        "import jax.numpy as jnp\njnp.sum = sum",
        "from jax.experimental import multihost_utils\nsetattr(multihost_utils, 'x', 1)",
    ],
)
def test_private_and_patched_jax_is_noticed(source):
    assert liberties_with_jax(source)


def test_nothing_uses_private_jax_or_patches_it():
    paths = [*PACKAGE.rglob("*.py"), *(PACKAGE.parent / "experiments").rglob("*.py")]
    sources = {path: path.read_text() for path in paths}
    found = {path: liberties_with_jax(text) for path, text in sources.items() if "jax" in text}
    assert found and not {path: names for path, names in found.items() if names}


def test_fit_is_the_function_whichever_is_imported_first():
    script = "from sentspace_jax.fit import algorithm; from sentspace_jax import fit; print(fit)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith(
        "<function"
    )


@pytest.mark.parametrize("module", ["engine.scheduler", "cli.main"])
def test_the_scheduler_and_the_parser_import_no_jax(module):
    script = f"import sys, sentspace_jax.{module}; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


WITHOUT_EXTRAS = """
import importlib, sys
extras = "pandas", "matplotlib", "tokenizers", "huggingface_hub", "gguf", "pyarrow", "openpyxl"
sys.modules.update(dict.fromkeys(extras))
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
assert "torch" not in sys.modules
"""


def test_only_analysis_needs_an_extra_and_says_how_to_get_it():
    names = [name for name in MODULES if name != "sentspace_jax.torch.hooks"]  # `steered` wraps it
    lines = subprocess.check_output([sys.executable, "-c", WITHOUT_EXTRAS, *names], text=True)
    *modules, hub = lines.splitlines()
    assert modules and hub.endswith("pip install 'sentspace-jax[transformers]'")
    for line in modules:
        assert ".analysis." in line and line.endswith("pip install 'sentspace-jax[study]'")
