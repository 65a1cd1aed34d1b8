"""Runs the paper's whole study, from the corpus to the figures, with one command.

The six experiments run in turn, each in its own process and with its own flag file from the folder
--flags. Any other flag that you give is passed on to them, and replaces the flag files' value. The
figures are then drawn in OUTPUT/figures. Run the same command again to resume.
"""

import subprocess
import sys
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching
from common.launching import FLAGS
from common.study_flags import define_study_flags
from sentspace_jax.errors import InputError
from sentspace_jax.process import signals

# The experiment with --datasets is first, so that a lack of them is reported before any work.
EXPERIMENTS = (
    "domains",
    "perplexity",
    "recoverability",
    "beam_width",
    "training_progress",
    "optimizers",
)


def given(*modules: str) -> list[str]:
    """Spells out the flags of these modules that were given on the command line."""
    defined = (flag for module in modules for flag in FLAGS.get_flags_for_module(module))
    return [flag.serialize() for flag in defined if flag.present]


def run_launcher(name: str, arguments: list[str]) -> None:
    """Runs a launcher of this folder, and exits if it fails or is interrupted.

    After Ctrl-C or SIGTERM, it waits while the launcher saves its work.
    """
    print(f"Running {name}.py", file=sys.stderr, flush=True)
    script = Path(__file__).with_name(f"{name}.py")
    # `subprocess.run` would kill the launcher on an interrupt, before training has saved.
    with subprocess.Popen([sys.executable, script, *arguments]) as launcher:
        try:
            status = launcher.wait()
        except KeyboardInterrupt as interrupt:
            # The signal may have reached this process alone. It is passed on as SIGTERM, because
            # a launcher that gets Ctrl-C twice stops without saving.
            launcher.terminate()
            launcher.wait()
            status = -signals.number_of(interrupt)
    if status:
        sys.exit(status if status > 0 else 128 - status)  # as a shell reports a signal


def run() -> None:
    """Checks the flag files and the output, and runs each experiment and then `figures.py`."""
    flag_files = {name: Path(FLAGS.flags, f"{name}.cfg") for name in EXPERIMENTS}
    for path in flag_files.values():
        if not path.is_file():
            raise InputError(f"--flags must be a folder of flag files, and {path} is missing")
    results, figures = Path(FLAGS.output, "results"), Path(FLAGS.output, "figures")
    # A study may redraw its own figures. Figures without its sweeps are someone else's.
    if not Path(FLAGS.output, "sweeps").exists():
        for path in figures.glob("*.png"):
            launching.check_output(path, ".png")

    shared = [*given("common.study_flags", "common.launching"), FLAGS["progress"].serialize()]
    for name, flag_file in flag_files.items():
        own = [FLAGS["datasets"].serialize()] if name == "domains" and FLAGS.datasets else []
        run_launcher(name, [f"--flagfile={flag_file}", *shared, *own])
    run_launcher("figures", [f"--results={results}", f"--output={figures}", "--overwrite"])


if __name__ == "__main__":
    flags.DEFINE_string(
        "flags",
        None,
        "The folder with a flag file for each experiment, such as experiments/flags/sizes.",
        required=True,
    )
    flags.DEFINE_list(
        "datasets", None, "The files of out-of-domain sentences, each as [LABEL=]FILE."
    )
    flags.DEFINE_bool("progress", True, "Show progress bars.")
    define_study_flags(has_flag_file=True)
    launching.launch(run, quiet=True)  # the launchers report their own progress
