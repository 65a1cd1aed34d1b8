import dataclasses

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.jobs.job import start_record
from tests.helpers import chat_folder


@pytest.fixture(scope="session")
def draw():
    """Makes random vectors in a model's space, as if each had been wrapped and recovered."""

    def draw(model, site=None, rows=1, scale=1.0, **options):
        space = ss.load(model, site=site, **options)
        z = scale * np.random.RandomState(0).standard_normal((rows, space.dim)).astype(np.float32)
        vectors = ss.Vectors.unfitted(z, space.provenance, beam=1, max_tokens=8)
        recovered = {"recovered": np.ones(rows, bool), "status": np.full(rows, "recovered")}
        return space, dataclasses.replace(
            vectors,
            **recovered,
            evaluations=np.ones(rows, int),
            fitting=start_record(space.model),
            weights_signature=space.model.weights_signature,
        )

    return draw


@pytest.fixture(scope="session")
def sharp(tmp_path_factory):
    """A tiny chat model in float16, whose logits are so large that rounding changes its texts."""
    folder = chat_folder(tmp_path_factory.mktemp("sharp"))
    weights = load_file(folder / "model.safetensors")
    weights["model.norm.weight"] = 32 * weights["model.norm.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture
def export(capsys, tmp_path, tmp_path_factory, monkeypatch):
    """Runs the command on these vectors, for its status and standard error."""
    monkeypatch.chdir(tmp_path)
    # A model that has moved would be found again through the notes of other tests.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))

    def export(vectors, format, *flags, output="out"):
        vectors.save("v.npz")
        status = main(["export", "v.npz", "--format", format, "--output", str(output), *flags])
        printed, said = capsys.readouterr()
        assert not printed
        return status, said

    return export
