import importlib.metadata
import importlib.util
import re
import subprocess
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import jax
import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parent.parent
EXTRAS = {"quick_start": "", "study": "[study]", "tour": "[study]"}
EXTRAS |= {"steering": "[study,gguf,torch]"}
HELD = [f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "jaxlib", "numpy")]


def read(name):
    return nbformat.read(ROOT / "colab" / f"{name}.ipynb", as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def cells_that_show(notebook):
    """Returns the ids of the cells with output, apart from standard error, which is not stored."""
    return [
        cell.id
        for cell in notebook.cells
        if any(output.get("name") != "stderr" for output in cell.get("outputs", []))
    ]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("quick_start", "purple otters"),
        pytest.param("study", "image/png", marks=pytest.mark.slow),
        pytest.param("tour", "Two houses.", marks=pytest.mark.slow),
        pytest.param("steering", "matey", marks=pytest.mark.pretrained),
    ],
)
def test_a_notebook_runs_and_shows_what_is_stored(tmp_path, monkeypatch, name, shown):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # so this checkout runs, and nothing is installed
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    notebook = read(name)
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    assert shown in str(outputs(notebook))
    assert shown in str(outputs(read(name)))
    assert cells_that_show(notebook) == cells_that_show(read(name))


@pytest.mark.parametrize("name", EXTRAS)
def test_a_stored_notebook_was_run_and_holds_nothing_of_its_machine(name):
    notebook = read(name)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert not any(cell.metadata for cell in notebook.cells)
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        assert len(output.get("data", {}).pop("image/png", "")) < 100_000
        assert not re.search(r"/(home|Users|root|tmp|work|content)/|site-packages", str(output))


def test_every_notebook_starts_with_the_same_install_cell():
    cells = [read(path.stem).cells[0] for path in ROOT.glob("colab/*.ipynb")]
    assert [(cell.id, cell.cell_type) for cell in cells] == [("install", "code")] * len(EXTRAS)
    shared = {
        tuple(line for line in cell.source.splitlines() if not line.startswith("EXTRAS = "))
        for cell in cells
    }
    assert len(shared) == 1


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    """Runs an install cell beside a clone, with a pip that only records its arguments."""
    clone = tmp_path / "content" / "a clone"
    (clone / "colab").mkdir(parents=True)
    (clone / "sentspace_jax").mkdir()
    (clone / "sentspace_jax" / "__init__.py").touch()
    calls = []
    find_spec = importlib.util.find_spec

    def run_cell(name="quick_start", *, cwd=clone, pip_error="", **specs):
        def pip(command, **_):
            assert command[:4] == [sys.executable, "-m", "pip", "install"]
            calls.append(command[4:])
            return subprocess.CompletedProcess(command, int(bool(pip_error)), "", pip_error)

        def find_replaced_spec(module):
            return specs.get(module, find_spec(module))

        source = read(name).cells[0].source
        with monkeypatch.context() as patch:
            patch.chdir(cwd)
            patch.setattr(subprocess, "run", pip)
            patch.setattr(importlib.util, "find_spec", find_replaced_spec)
            exec(source, {})
        return calls

    return SimpleNamespace(clone=clone, run_cell=run_cell)


@pytest.mark.parametrize("name", EXTRAS)
def test_an_importable_package_is_left_alone_and_the_devices_are_shown(runtime, name, capsys):
    present = {
        module: ModuleSpec(module, None, origin="here") for module in ("torch", "transformers")
    }
    assert runtime.run_cell(name, **present) == []
    assert str(jax.devices()) in capsys.readouterr().out


@pytest.mark.parametrize("name", EXTRAS)
@pytest.mark.parametrize("cwd", [".", "..", "colab"])
def test_the_clone_is_installed_with_its_extras_holding_jax_and_numpy(runtime, name, cwd):
    calls = runtime.run_cell(name, cwd=runtime.clone / cwd, sentspace_jax=None)
    assert calls == [[f"{runtime.clone}{EXTRAS[name]}", *HELD]]


@pytest.mark.parametrize(
    "specs",
    [
        pytest.param({"jaxopt": None}, id="in the clone, without dependencies"),
        pytest.param({"msgspec": None}, id="with an older version's dependencies"),
        pytest.param({"pandas": None}, id="without the extra"),
        pytest.param({"sentspace_jax": ModuleSpec("sentspace_jax", None)}, id="a mere folder"),
    ],
)
def test_a_package_that_only_seems_importable_is_installed(runtime, specs):
    assert len(runtime.run_cell("study", **specs)) == 1


@pytest.mark.parametrize(
    ("versions", "upgrades"),
    [
        ({"jax": "0.7.2", "flax": "0.11.2", "optax": "0.2.7"}, []),
        ({"jax": "0.11.1", "flax": "0.11.2", "optax": "0.2.8"}, ["flax>=0.12.7"]),
        ({"jax": "0.11.1", "flax": "0.11.2", "optax": "0.2.7"}, ["flax>=0.12.7", "optax>=0.2.8"]),
        ({"jax": "0.11.1", "flax": "0.12.10", "optax": "0.2.8"}, []),
    ],
)
def test_only_what_is_too_old_for_jax_is_upgraded(runtime, monkeypatch, versions, upgrades):
    version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: versions.get(name) or version(name)
    )
    expected = [str(runtime.clone), f"jax=={versions['jax']}", *HELD[1:], *upgrades]
    # An upgrade is made even if the project is installed already.
    assert runtime.run_cell() == ([expected] if upgrades else [])


def test_only_what_is_installed_is_held(runtime):
    calls = runtime.run_cell(sentspace_jax=None, jax=None, jaxlib=None)
    assert calls == [[str(runtime.clone), HELD[-1]]]


def test_a_failure_of_pip_stops_the_notebook_with_pips_words(runtime):
    with pytest.raises(RuntimeError, match="ResolutionImpossible"):
        runtime.run_cell(sentspace_jax=None, pip_error="ERROR: ResolutionImpossible")


def test_without_a_clone_the_cell_says_what_to_do(runtime, tmp_path):
    with pytest.raises(RuntimeError, match="upload or clone"):
        runtime.run_cell(cwd=tmp_path, sentspace_jax=None)
