import os

import jax
import pytest

from sentspace_jax.jobs import hosts

ALL = []


@pytest.mark.parametrize(
    ("variables", "own"),
    [
        ("", None),
        ("SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_NODEID=1 SLURM_GPUS_ON_NODE=4", ALL),
        ("SLURM_STEP_TASKS_PER_NODE=1 JAX_LOCAL_DEVICE_IDS=2", None),
        ("SLURM_STEP_TASKS_PER_NODE=2 SLURM_LOCALID=1 CUDA_VISIBLE_DEVICES=0,1,2,3", [2, 3]),
        ("SLURM_STEP_TASKS_PER_NODE=4 SLURM_LOCALID=3 SLURM_GPUS_ON_NODE=4", [3]),
        ("SLURM_STEP_TASKS_PER_NODE=4(x2),1 SLURM_NODEID=2 SLURM_GPUS_ON_NODE=4", ALL),
        ("SLURM_STEP_TASKS_PER_NODE=2 SLURM_GPUS_PER_TASK=a100:2 CUDA_VISIBLE_DEVICES=0,1", ALL),
        (
            "SLURM_STEP_TASKS_PER_NODE=2 SLURM_LOCALID=1 SLURM_GPUS_ON_NODE=4 "
            "CUDA_VISIBLE_DEVICES=2,3",
            [0, 1],
        ),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=2 CUDA_VISIBLE_DEVICES=0,1,2,3", [0, 1]),
    ],
)
def test_a_task_takes_all_the_gpus_that_are_its_own(monkeypatch, variables, own):
    asked = {}
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: asked.update(options))
    hosts.join()
    assert asked == {"local_device_ids": own}
