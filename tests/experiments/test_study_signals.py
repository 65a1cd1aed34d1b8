import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import wait_for

ROOT = Path(__file__).parents[2]

# Like training, this holds back a signal, and needs a while to save.
SLOW_TO_SAVE = """
import time
from pathlib import Path
from sentspace_jax.process import signals
with signals.terminating_like_ctrl_c(), signals.deferred(fatal_too=True) as caught:
    Path(__file__).with_name("started").touch()
    while not caught:
        time.sleep(0.01)
    time.sleep(1)
    Path(__file__).with_name("saved").touch()
"""


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGTERM)],
    ids=["ctrl-c in a terminal", "sigint to the study alone", "sigterm to the study alone"],
)
def test_an_interrupted_study_waits_until_its_launcher_has_saved(send, number, tmp_path):
    # The study runs the launchers that lie beside it.
    (tmp_path / "study.py").symlink_to(ROOT / "experiments/paper/study.py")
    (tmp_path / "domains.py").write_text(SLOW_TO_SAVE)
    flags = "--flags=experiments/flags/smoke", f"--output={tmp_path / 'out'}"
    with subprocess.Popen(
        [sys.executable, tmp_path / "study.py", *flags], cwd=ROOT, start_new_session=True
    ) as study:
        wait_for((tmp_path / "started").exists, study)
        send(study.pid, number)
        assert study.wait(300) == 128 + number
    assert (tmp_path / "saved").exists()
