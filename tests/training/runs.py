"""A tiny training run, and ways to inspect and damage the folders that runs write."""

import os

import sentspace_jax as ss
from tests.helpers import assert_trees_close

SMALL = {"units": 16, "batch_size": 6, "vocab_size": 340, "dropout": 0.2, "byte_noise": 0.0}
FAST = ss.TrainingSettings.create(steps=6, eval_every=2, **SMALL)


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in (SMALL | settings).items()]


def weights(folder):
    return ss.load(folder).model.network


def assert_resumes(runs):
    """The paused run ends with the weights of the unbroken one."""
    ss.train(runs / "corpus.txt", runs / "paused", FAST)
    assert_trees_close(weights(runs / "paused"), weights(runs / "whole"))


def snapshot(folder):
    """The content of each file, by its path in the folder."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def flip_a_bit(path, place=0.5):
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1
    path.write_bytes(content)


def assert_gives_nothing_away(folder, private_path):
    """The folder holds no kind of file that could hold the text, and does not name that path."""
    harmless = ".json", ".model", ".safetensors"
    for name, content in snapshot(folder).items():
        assert name.endswith(harmless) or name.startswith("training/checkpoints/"), name
        assert os.fsencode(private_path) not in content, name
