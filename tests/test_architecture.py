"""What import-linter's contracts in pyproject.toml cannot see."""

import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "sentspace_jax"
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
]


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
