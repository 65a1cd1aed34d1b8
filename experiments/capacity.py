"""The longest text that one vector holds, by model, site, dim and recipe."""

import launching
from absl import flags
from launching import FLAGS

import sentspace_jax as ss
from sentspace_jax.analysis import capacity
from sentspace_jax.analysis.capacity_folder import ROWS
from sentspace_jax.storage.outputs import check_folder_output


def run() -> None:
    # `run_capacity` gets only the texts, so it cannot keep their file from being replaced.
    check_folder_output(FLAGS.output, [ROWS], is_same_job=True, inputs=[FLAGS.file])
    methods = [capacity.Method.parse(text) for text in FLAGS.methods]
    texts = ss.read_sentences(launching.text_file(FLAGS.file))[: FLAGS.count]
    dims: list[int | None] = [*launching.numbers("dims", int)] or [None]
    ss.enable_compilation_cache()
    spaces = [
        ss.load(model, site=site, dim=dim)
        for model in (ss.load(name).model for name in FLAGS.models)
        for site in FLAGS.sites or [None]
        for dim in dims
    ]
    options = {"budget": FLAGS.budget * 1e12, "max_tokens": FLAGS.max_tokens, "seed": FLAGS.seed}
    rows = capacity.run_capacity(
        spaces, methods, texts, FLAGS.output, overwrite=FLAGS.overwrite, **options
    )
    print(capacity.format_table(rows))


if __name__ == "__main__":
    flags.DEFINE_string("output", None, "A folder for results; run again to resume.", required=True)
    flags.DEFINE_string("file", None, "A file with one long text a line.", required=True)
    flags.DEFINE_integer("count", 3, "Texts taken from the start of the file.", lower_bound=1)
    flags.DEFINE_list("models", "wiki-small", "Each is bundled, a folder or a Hugging Face id.")
    flags.DEFINE_list("sites", [], "For transformers; by default the middle block.")
    flags.DEFINE_list("dims", [], "Sizes of z; by default the model's own.")
    flags.DEFINE_list("methods", "fast", f"Each is NAME[@RATE], of {', '.join(capacity.METHODS)}.")
    flags.DEFINE_float("budget", 10, "For one vector, in 10^12 floating-point operations.")
    flags.DEFINE_integer("max_tokens", None, "The longest text tried; by default 256.")
    flags.DEFINE_integer("seed", 0, "Of the starts.")
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
