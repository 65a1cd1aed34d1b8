"""The flags that all experiments of the paper's study share. See docs/guides/study.md."""

from absl import flags

from common import launching


def define_study_flags(*, has_flag_file: bool = False) -> None:
    """Defines the flags of the corpus, the training and the sweeps.

    Args:
        has_flag_file: Whether the flags are passed on to launchers whose flag files may supply the
            corpus and the models. Those two flags are then optional.
    """
    launching.define_output_flag("The study's folder, which all its experiments share.")
    flags.DEFINE_list(
        "corpus",
        None,
        "The files of raw documents to train on, or glob patterns for them.",
        required=not has_flag_file,
    )
    flags.DEFINE_string(
        "dev", None, "A file of dev documents, used instead of a split of the corpus."
    )
    flags.DEFINE_string("test", None, "With --dev: a file of test documents.")
    flags.DEFINE_string(
        "splitter", "auto", "How documents are split into sentences, as for `sentspace prepare`."
    )
    flags.DEFINE_integer("merges", 20_000, "The number of BPE merges in the vocabulary.")
    flags.DEFINE_float(
        "dev_share", 0.01, "The share of the corpus that is held out as its dev part."
    )
    flags.DEFINE_float(
        "test_share", 0.01, "The share of the corpus that is held out as its test part."
    )
    flags.DEFINE_string(
        "dev_from",
        None,
        "Split by date instead: the date at which the dev part begins, such as 2010-11.",
    )
    flags.DEFINE_string(
        "test_from", None, "With --dev_from: the date at which the test part begins."
    )
    flags.DEFINE_bool(
        "skip_malformed",
        False,
        "Skip malformed input instead of refusing it, as for `sentspace prepare`.",
    )
    flags.DEFINE_string("schedule", "fast", "The training schedule, as for `sentspace train`.")
    flags.DEFINE_integer(
        "epochs", None, "The number of training epochs; by default the schedule's."
    )
    flags.DEFINE_integer(
        "batch_size",
        None,
        "The number of sentences in a training batch; by default the schedule's.",
    )
    flags.DEFINE_list(
        "learning_rate",
        [],
        "The learning rate of training; by default the schedule's. To give a size of model its own "
        "rate, list SIZE=RATE, as in small=0.008,large=0.002.",
    )
    flags.DEFINE_bool(
        "mixed_precision", False, "Train with matrix products in bfloat16, which can be faster."
    )
    flags.DEFINE_list(
        "snapshots", "0,10,30", "The percentages of training at which a copy of each model is kept."
    )
    flags.DEFINE_enum(
        "in_domain",
        "dev",
        ["dev", "test"],
        "The held-out part of the corpus from which in-domain sentences are drawn.",
    )
    flags.DEFINE_list(
        "models",
        None,
        "The LSTMs to train and measure, each as SIZE:SENTENCES[@DIM+DIM...]. SIZE is a preset "
        "or a number of units, as in small:50M or 128:20k. Dims after @ replace --dims for that"
        " model.",
        required=not has_flag_file,
    )
    flags.DEFINE_integer(
        "length_step",
        None,
        "The width in tokens of the bins in the table of results by length. By default the bins "
        "hold about equally many sentences.",
        lower_bound=1,
    )
    flags.DEFINE_list(
        "against",
        [],
        "Baselines, each as SETTING=VALUE, as in dim=1024,recipe=cg. The other values of each "
        "setting are compared with its baseline, sentence by sentence.",
    )
    flags.DEFINE_bool(
        "overwrite",
        False,
        "Replace this experiment's results if they were made with other settings.",
    )
    launching.define_reading_flags()
    launching.define_grid_flags()
    launching.define_plan_flag()
