"""Measures capacity from flags, for both `sentspace capacity` and its launcher."""

import logging
from collections.abc import Sequence
from typing import Any

import sentspace_jax as ss
from sentspace_jax.cli.command import text_file
from sentspace_jax.cli.sweeping import numbers
from sentspace_jax.errors import InputError, check_integer, check_seed, needs_extra
from sentspace_jax.limits import DEFAULT_MODEL, MAX_DIM, MAX_TOKENS
from sentspace_jax.text.reading import TextFile, read_sentences

logger = logging.getLogger(__name__)


def measure_and_report(
    flags: Any, models: Sequence[str], file: TextFile | None, plan: dict[str, Any]
) -> None:
    """Runs or resumes a measurement of capacity, and prints its table.

    Whatever can be checked without a model is checked first, since a model may take long to fetch.

    Args:
        flags: The parsed flags, from argparse or absl.
        models: The folder, file or id of each model.
        file: The file of long texts, or None if there are only texts of random words.
        plan: The settings of the execution plan to override.
    """
    word_file = _word_file(flags, file)
    dims = numbers("dims", int, flags.dims)
    for dim in dims:
        check_integer("each of --dims", dim, 1, MAX_DIM)
    check_integer("--count", flags.count, 1)
    check_seed("--seed", flags.seed)
    if flags.max_tokens is not None:
        check_integer("--max-tokens", flags.max_tokens, 1, MAX_TOKENS)
    for what, given in ("--model", models), ("--methods", flags.methods):
        if not given or len(set(given)) < len(given):
            raise InputError(f"{what} must name at least one, and none twice")
    # A missing package is reported now, and not after hours of fitting.
    with needs_extra("study", "measuring capacity"):
        from sentspace_jax.analysis import capacity_figure  # noqa: F401
    from sentspace_jax.analysis import capacity, capacity_folder

    methods = [capacity.Method.parse(text) for text in flags.methods]
    capacity.check_budget(flags.budget)
    settings = {"budget": flags.budget, "seed": flags.seed, "overwrite": flags.overwrite}
    # The bundled model's name is no path, even if the output folder has that name too.
    inputs = [file, word_file, *(name for name in models if name != DEFAULT_MODEL)]
    capacity_folder.check_output(flags.output, inputs, **settings)

    texts = [] if file is None else read_sentences(file)[: flags.count]
    if file is not None and len(texts) < flags.count:
        logger.info(f"--count is {flags.count}, and {file} holds only {len(texts)}")
    words = None if word_file is None else _read_words(word_file, takes_flags=file is None)
    ss.enable_compilation_cache()
    rows = capacity.run_capacity(
        _load_spaces(models, flags.sites, dims, plan),
        methods,
        texts,
        flags.output,
        max_tokens=flags.max_tokens,
        random_words=words,
        random_count=flags.count,
        **settings,
    )
    print(capacity.format_table(rows))


def _word_file(flags: Any, file: TextFile | None) -> TextFile | None:
    """Returns the file of --random-words, which takes the reading flags if `file` is None."""
    if flags.random_words is None:
        if file is None:
            raise InputError("no texts: give a file of long texts, or --random-words")
        return None
    if file is None:
        return text_file(flags.random_words, flags)
    word_file = TextFile(flags.random_words)
    if file.is_standard_input and word_file.is_standard_input:
        raise InputError("the texts and --random-words cannot both come from standard input")
    return word_file


def _read_words(word_file: TextFile, *, takes_flags: bool) -> list[str]:
    """Reads the word list. An error that advises a reading flag says if that flag cannot help."""
    from sentspace_jax.analysis.random_words import as_words

    try:
        return as_words(word_file)
    except InputError as error:
        if takes_flags or " --" not in str(error):
            raise
        advice = "beside a file of texts, the list takes no such flag: save it as UTF-8 lines"
        raise InputError(f"{error} ({advice})") from error


def _load_spaces(
    models: Sequence[str],
    sites: Sequence[str | None],
    dims: Sequence[int | None],
    plan: dict[str, Any],
) -> "list[ss.SentenceSpace]":
    """Loads each model once, and returns its space at every site and size."""
    from sentspace_jax.models.loading import at_middle_block

    spaces = {}
    for name in models:
        model = at_middle_block(ss.load(name, plan=plan).model)
        for site in sites or [None]:
            for dim in dims or [None]:
                space = ss.load(model, site=site, dim=dim, plan=plan)
                key = model.name, space.model.site, space.dim
                if key in spaces:
                    place = f" at {space.model.site}" if space.model.site else ""
                    raise InputError(f"the flags name {name}{place} with dim {space.dim} twice")
                spaces[key] = space
    return list(spaces.values())
