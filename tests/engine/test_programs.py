"""Programs, shapes and preconditioners that outlive a process."""

import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

import sentspace_jax as ss
from sentspace_jax.base import Readout, Tokens
from sentspace_jax.engine.cache import preconditioners as preconditioner_cache, programs
from sentspace_jax.engine.cache.folder import CacheFolder
from sentspace_jax.fit.preconditioner import estimate_preconditioner
from sentspace_jax.jax_utils.compiling import NO_EFFORT
from sentspace_jax.jax_utils.devices import row_mesh
from tests.helpers import PositionModel, assert_trees_close, digit_model

ONES = np.ones(3, np.float32)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = CacheFolder(tmp_path / "cache", 1 << 30)
    for module in programs, preconditioner_cache:
        monkeypatch.setattr(module, "active_cache", lambda: folder)
    return folder.path


def is_traced(*arguments, name="sentspace_jax.total"):
    """Runs a program as a new process would."""
    traces = []

    def total(*arguments):
        traces.append(None)
        return sum(leaf.sum() for leaf in jax.tree.leaves(arguments))

    program = programs.Program(total, name, row_mesh(jax.devices()[:1]), NO_EFFORT)
    assert program(*arguments) == sum(map(np.sum, jax.tree.leaves(arguments)))
    return bool(traces)


def test_a_program_is_traced_again_only_if_something_that_decides_it_changes(cache, monkeypatch):
    assert is_traced(ONES) and not is_traced(2 * ONES)
    assert (
        is_traced(ONES[:2])
        and is_traced(ONES.astype(np.int32))
        and is_traced(ONES, name="sentspace_jax.other")
    )
    assert is_traced((ONES, ONES)) and is_traced(Readout(ONES, ONES))
    assert not is_traced(Readout(ONES, ONES))
    with jax.default_matmul_precision("bfloat16"):
        assert is_traced(ONES)
    monkeypatch.setattr(programs, "_installation", lambda: "another version")
    assert is_traced(ONES)


def test_a_users_classes_and_functions_are_never_kept(cache):
    model, optimiser = PositionModel(gain=ONES), ss.make_recipe(solver=optax.sgd(1))
    assert is_traced(ONES, name="mine.total")
    assert is_traced(ONES, name=programs.describe_call(row_mesh, {"option": lambda: None}))
    assert is_traced(model) and is_traced(ONES, optimiser.solver)
    assert ss.load(digit_model()).preconditioner and not any(cache.iterdir())


def run_anew(function, *arguments, **options):
    mesh = row_mesh(jax.devices()[:1])
    program = programs.Program(function, "sentspace_jax.f", mesh, NO_EFFORT, **options)
    return program(*arguments)


def test_a_kept_program_returns_the_same_classes_and_reuses_donated_memory(cache):
    def nest(x):
        tokens = Tokens(x + 1, x.astype("int32"), x.sum(), end=False)
        return {"a": [tokens, None], "b": (Readout(x.astype("bfloat16"), 2.0),)}

    expected = run_anew(nest, jax.device_put(ONES), donate_argnums=0)
    given = jax.numpy.ones(3)
    found = run_anew(lambda x: pytest.fail("it is traced"), given, donate_argnums=0)
    assert repr(found) == repr(expected) and given.is_deleted()
    assert str(jax.tree.structure(found)) == str(jax.tree.structure(nest(ONES)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: PositionModel(gain=x),
        lambda x: jax.pure_callback(np.abs, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
    ],
    ids=["a user's class", "a callback"],
)
def test_a_program_that_cannot_be_kept_still_runs(cache, function):
    [found] = jax.tree.leaves(run_anew(function, ONES))
    assert found.tolist() == [1, 1, 1] and not any(cache.iterdir())


def test_shapes_are_kept(cache, monkeypatch):
    def shapes():
        return programs.result_shapes(Tokens.without_prompt, Tokens(ONES, ONES, 3, 1, end=False))

    first = shapes()
    monkeypatch.setattr(programs, "_with_static", lambda *_: pytest.fail("it is traced"))
    assert shapes() == first and first.inputs.shape == (3,) and first.end is False


@pytest.mark.parametrize("damage", [lambda whole: whole[:-9], lambda whole: whole[::-1]])
def test_a_damaged_program_is_replaced(cache, damage):
    is_traced(ONES)
    [entry] = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert is_traced(ONES) and not is_traced(ONES)


def test_a_cache_that_cannot_be_written_costs_only_time(cache, tiny):
    shutil.rmtree(cache)
    assert is_traced(ONES) and is_traced(ONES) and ss.load(tiny.model).preconditioner


def test_a_preconditioner_is_measured_once_for_each_space(cache, tiny_folders, monkeypatch):
    measured = []

    def counting(model, injection):
        measured.append(estimate_preconditioner(model, injection))
        return measured[-1]

    monkeypatch.setattr(preconditioner_cache, "estimate_preconditioner", counting)
    first, second = tiny_folders
    spaces = [(first, 0), (first, 1), (second, 0)]
    for turn in range(6):
        folder, seed = spaces[turn % 3]
        found = ss.load(folder, dim=16, projection_seed=seed).preconditioner
        assert_trees_close(found, measured[turn % 3])
    for entry in cache.glob("*-preconditioner"):
        entry.write_bytes(entry.read_bytes()[:-4] + b"1234")
    assert len(measured) == 3 and ss.load(first, dim=16).preconditioner and len(measured) == 4


def test_the_bundled_preconditioner_is_the_one_that_would_be_measured(bundled):
    [path] = preconditioner_cache.BUNDLED.iterdir()
    assert path.name == preconditioner_cache.file_name(bundled.provenance)
    point = np.random.RandomState(0).standard_normal(bundled.dim).astype(np.float32)
    shipped = bundled.preconditioner(point)
    measured = estimate_preconditioner(bundled.model, bundled.injection)(point)
    # Rounding can change a sampled token, and so one text in 32.
    assert np.linalg.norm(shipped - measured) < 0.15 * np.linalg.norm(measured)


RECOVER = """
import sys, jax
from sentspace_jax.cli.main import main
import sentspace_jax as ss
ss.enable_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # whatever the machine's speed
sys.exit(main(["recover", "--strict", "--text", sys.argv[1]]))
"""


def test_the_command_traces_and_compiles_nothing_for_a_sentence_of_another_length(tmp_path):
    def entries_after(text):
        """Whatever is traced or compiled is written, and so has a new name or a new time."""
        command = [sys.executable, "-c", RECOVER, text]
        subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
        folder = tmp_path / "sentspace_jax"
        compiled = {path.name: path.stat().st_ctime_ns for path in folder.glob("*-cache")}
        return compiled, set(folder.glob("*-program"))

    compiled, exported = entries_after("Rain.")
    assert len(compiled) >= len(exported) >= 4
    longer = "By noon the ferry had left, and nobody on the quay knew where it went."
    assert entries_after(longer) == (compiled, exported)
