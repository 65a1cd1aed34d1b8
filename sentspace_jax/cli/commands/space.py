"""The commands that turn sentences into vectors and back, and that score and generate text."""

import dataclasses
import logging
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import sentspace_jax as ss
from sentspace_jax.cli import options, printing, prompting
from sentspace_jax.cli.command import command, still_free, values
from sentspace_jax.cli.flags import Flag, Group, Output, TextInput, many, switch, toggle
from sentspace_jax.cli.process import is_leader
from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS, DEFAULT_MAX_TOKENS
from sentspace_jax.storage.outputs import PAGE_SUFFIXES, ROW_SUFFIXES, VECTOR_SUFFIXES
from sentspace_jax.storage.prompts import StoredPrompts
from sentspace_jax.text.display import counted, printable
from sentspace_jax.text.messages import with_system, without_system

if TYPE_CHECKING:
    from sentspace_jax.decoding.verdict import Decoded
    from sentspace_jax.text.stored_texts import StoredText

logger = logging.getLogger(__name__)

EXAMPLES = (
    "The model never saw this sentence, and none of its weights will change.",
    "Seven purple otters audited the lighthouse on Tuesday.",
    "Fares rose 4.7% to €2.35, the ferry company said.",
    "Even a 猫 or a 🦉 comes back, byte for byte.",
)
# The examples of several commands begin by making this vector file.
ENCODE_EXAMPLE = 'sentspace encode --text "The owl saw a boat." --output owl.npz'

_SPLIT = switch("--split", "Cut a text that one vector cannot hold into pieces, a vector for each.")
_TOKENS = Output(
    "--tokens FILE",
    "Also write each token's margin, best rival and surprisal to this .csv, .tsv, .json or .jsonl "
    "file.",
    ROW_SUFFIXES,
)
_FITTING = _SPLIT, prompting.SHARED, *options.FITTING, prompting.PROMPTS, options.HOSTS
_VERDICT_KEYS = (
    "text",
    "tokens",
    "exact_match",
    "prefix_match",
    "bleu",
    "decoded",
    "recovered",
    "status",
    "fit_status",
    "margin",
    "evaluations",
    "text_index",
    "line",
    "pieces",
    "log_prob",
    "finished",
)
_MATCH = "exact match {0.exact_match:.1f}, prefix match {0.prefix_match:.1f}, BLEU {0.bleu:.1f}"


@command(
    *options.TEXTS,
    options.rows(),
    Output(
        "--page P.html",
        "Also write a page that shows by how much each token beats the next best, or loses.",
        PAGE_SUFFIXES,
    ),
    _TOKENS,
    *_FITTING,
    examples=[
        'sentspace recover --text "Seven purple otters audited the lighthouse."',
        "sentspace recover examples/sentences.txt --output recovered.csv",
    ],
)
def recover(args: Namespace) -> int:
    """Encodes sentences, decodes them again and compares the two.

    A sentence is recovered if its vector decodes to exactly that sentence. Without INPUT or --text,
    four built-in sentences are used. The vectors are not kept: "sentspace encode" saves them.
    """
    from sentspace_jax.space.recovery import RoundTrip

    if args.page and args.split:
        raise InputError("--page shows one vector for each text, so it takes no --split")
    if args.tokens and args.split:
        raise InputError("--tokens rates each text under one vector, so it takes no --split")
    lines, prompt_options = prompting.texts_and_prompts(args, default=EXAMPLES)
    texts = [line.text for line in lines]
    space = options.load_space(args)
    round_trip = RoundTrip()
    vectors = space.encode(
        texts,
        lines=[line.number for line in lines],
        split=args.split,
        _round_trip=round_trip,
        **prompt_options,
        **options.encode_options(args, space),
    )
    if not is_leader():
        return 0
    results = round_trip.finish(space, vectors, args.progress)
    rows = (
        dataclasses.asdict(result)
        | {"preprocessed": result.text != result.original, "line": line.number or None}
        for line, result in zip(lines, results, strict=True)
    )
    printing.save_rows(args, _with_prompts(rows, vectors.prompts))
    if args.page:
        from sentspace_jax.analysis.neurons import recovery_page

        page = recovery_page(space, texts, vectors)
        page.save(still_free(args, args.page), overwrite=args.overwrite)
    if args.tokens:
        from sentspace_jax.analysis.tokens import fitted_table, save_table

        table = fitted_table(space, round_trip.examples, vectors, args.progress)
        save_table(still_free(args, args.tokens), table)
    for result, prompt in zip(results, vectors.prompts or [None] * len(results), strict=True):
        _print_recovery(result, prompt)
    matches = (
        ss.metrics.Match(result.exact_match, result.prefix_match, result.bleu) for result in results
    )
    print("mean", _MATCH.format(ss.metrics.mean_match(matches)), flush=True)
    statuses = [result.status for result in results]
    return printing.report_statuses(lines, statuses, args, for_style=vectors.is_style)


def _with_prompts(
    rows: Iterable[printing.Row], prompts: Sequence[object] | None
) -> Iterable[printing.Row]:
    """Adds each row's prompt to it, if there are prompts. A single prompt serves all rows."""
    if prompts is None:
        return rows
    return (row | {"prompt": prompts[index % len(prompts)]} for index, row in enumerate(rows))


def _prompts_to_report(
    prompts: Sequence[object] | None, chat: dict[str, Any], stored: StoredPrompts
) -> Sequence[object] | None:
    """Returns the prompts that the model read, for a command's rows of results.

    They are the given ones or else those of the vectors, each after any system message.
    """
    if prompts is None:
        if stored.prompts is None:
            return None
        prompts = [without_system(stored.system, prompt.given) for prompt in stored.prompts]
    system = stored.system if chat["chat"] and chat.get("system") is None else chat.get("system")
    return [with_system(system, prompt) for prompt in prompts]


def _print_recovery(result: "ss.Recovery", prompt: object) -> None:
    """Prints how one fit ended, and the text above its decoding with their differences marked."""
    facts = f"{counted(result.tokens, 'token')}, {counted(result.evaluations, 'evaluation')}"
    if result.pieces > 1:
        facts += f", {result.pieces} vectors"
    if not result.recovered:
        facts += f", {_MATCH.format(result)}"
    print(f"{result.status}: {facts}")
    if prompt is not None:
        print(f"  prompt   {printable(str(prompt))}")
    if result.text != result.original:
        print(f"  input    {printable(result.original)}  (changed by preprocessing)")
    colour = printing.wants_colour()
    text, decoded = printing.highlight_differences(result.text, result.decoded, colour=colour)
    print(f"  text     {text}\n  decoded  {decoded}")


@command(
    *options.TEXTS,
    Output(
        "--output V.npz", "The vector file to write.", VECTOR_SUFFIXES, resumes=True, required=True
    ),
    *_FITTING,
    examples=[
        ENCODE_EXAMPLE,
        "sentspace encode examples/notes.csv --column note --output notes.npz",
    ],
    resumes=True,
)
def encode(args: Namespace) -> int:
    """Finds a vector for each sentence, and saves the vectors.

    Each vector is fitted by gradient steps until the frozen model says its sentence, which is then
    called recovered. If the command is interrupted, run it again and it resumes.
    """
    lines, prompt_options = prompting.texts_and_prompts(args)
    space = options.load_space(args)
    vectors = space.encode(
        [line.text for line in lines],
        lines=[line.number for line in lines],
        split=args.split,
        output=args.output,
        overwrite=args.overwrite,
        **prompt_options,
        **options.encode_options(args, space),
    )
    if not is_leader():
        return 0
    if len(vectors) > len(lines):
        print(f"{len(vectors):,} vectors hold {counted(len(lines), 'text')}", file=sys.stderr)
    statuses = list(map(vectors.status_of, vectors.spans()))
    return printing.report_statuses(lines, statuses, args, for_style=vectors.is_style)


@command(
    options.VECTOR_FILE,
    options.rows("text"),
    TextInput("--prompts FILE", "A file of other prompts to decode after.", dest="input"),
    options.STRENGTH,
    options.MOVED_MODEL,
    Flag("--beam N", "The width of the beam search.", shown_default="as fitted", type=int),
    options.max_tokens("The most tokens to decode for a vector.", "as fitted"),
    Flag("--dim N", "Refuse the file unless its vectors have this size.", type=int),
    options.STRICT,
    prompting.ONLY_PROMPTS,
    options.reading(),
    options.PLAN,
    examples=[ENCODE_EXAMPLE, "sentspace decode owl.npz"],
)
def decode(args: Namespace) -> int:
    """Prints the text that each saved vector makes the model say.

    The vector file names its model and how to decode. It also holds a checksum of each text, so the
    command can count the texts that are recovered, which means that they came back exactly. A
    control vector, an export or an array holds no text, so nothing is counted for it. Neither
    does a learned vector, which needs a --prompt. Under --strength, the count and --strict say
    which texts come back at that strength.
    """
    from sentspace_jax.space.checks import check_has_prompts
    from sentspace_jax.text.stored_texts import stored_texts

    vectors = options.read_strength(args) * options.load_vectors(args)
    if args.dim not in (None, vectors.z.shape[1]):
        raise InputError(f"{args.vectors} has dim {vectors.z.shape[1]}, not {args.dim}")
    chat = prompting.chat_options(args, vectors.framing)
    prompts = [line.text for line in prompting.prompts_alone(args, chat["chat"])] or None
    if args.strict and not vectors.has_texts:
        raise InputError(f"--strict compares with texts, and {args.vectors} stands for no text")
    is_own = vectors.has_texts and prompts is None and vectors.framing.is_kept_by(**chat)
    if args.strict and not is_own:
        raise InputError("--strict judges vectors under their own prompts, so it takes no others")
    check_has_prompts(vectors, prompts)
    space = options.load_space(args, vectors)
    search = chat | values(args, ["beam", "max_tokens", "progress"])
    found = space.search_texts(vectors, prompts=prompts, **search)
    if is_own:
        pairs = zip(stored_texts(vectors), found, strict=True)
        rows = [_decoded_row(space, vectors, *pair) for pair in pairs]
    else:
        rows = [
            {"decoded": decoded.text, "log_prob": decoded.log_prob, "finished": decoded.finished}
            for decoded in found
        ]
    shown = _prompts_to_report(prompts, chat, vectors.framing)
    printing.save_rows(args, _with_prompts(rows, shown), _VERDICT_KEYS)
    printing.print_texts([decoded.text for decoded in found])
    if vectors.has_texts and args.beam not in (None, vectors.beam):
        logger.warning(f"these vectors were fitted for beam {vectors.beam}, not {args.beam}")
    status = 0
    if is_own and vectors.is_changed and not vectors.is_style:
        logger.info("scaled or summed vectors need not say the texts that they were fitted to")
    if is_own:
        recovered = [row["recovered"] for row in rows]
        status = printing.report_count(recovered, args.strict, for_style=vectors.is_style)
    if is_own or vectors.blank.any():
        status |= printing.report_never_fitted(vectors)
    return status


def _decoded_row(
    space: "ss.SentenceSpace", vectors: "ss.Vectors", stored: "StoredText", decoded: "Decoded"
) -> printing.Row:
    """Makes the row of results for one text of a vector file.

    A vector file holds only a checksum of each text. So the original text and the measures of the
    match are known only if the decoded text has that checksum.
    """
    from sentspace_jax.decoding.verdict import judge

    span = stored.span
    status = judge(decoded, stored, space.model.tokenizer, vectors.status_of(span))
    recovered = status == ss.Status.RECOVERED
    perfect = dict.fromkeys(("exact_match", "prefix_match", "bleu"), 100.0)
    known = {"text": decoded.text, "tokens": len(decoded.ids), **perfect}
    return {
        **dict.fromkeys(_VERDICT_KEYS),
        **(known if recovered and vectors.end else {}),
        "decoded": decoded.text,
        "recovered": recovered,
        "status": status,
        "fit_status": vectors.status_of(span),
        "margin": float(vectors.margin[span].min()),
        "evaluations": int(vectors.evaluations[span].sum()),
        "text_index": int(vectors.text_index[span.start]),
        "line": int(vectors.line[span.start]) or None,
        "pieces": span.stop - span.start,
        "log_prob": decoded.log_prob,
        "finished": decoded.finished,
    }


@command(
    *options.TEXTS,
    options.rows(),
    _TOKENS,
    *options.model_and_vectors(
        "Score each sentence under its own vector from this file, or all under the file's only one."
    ),
    options.STRENGTH,
    Flag(
        "--max-tokens N", "Refuse a sentence with more tokens.", default=DEFAULT_MAX_SCORED_TOKENS
    ),
    prompting.PROMPTS,
    options.PLAN,
    examples=[
        'sentspace score --text "The owl saw a boat."',
        ENCODE_EXAMPLE,
        'sentspace score --text "The owl saw a boat." --vectors owl.npz',
    ],
)
def score(args: Namespace) -> None:
    """Prints the log-probability and perplexity of sentences.

    Log-probabilities are in nats, and include the end token. Without --vectors, they are those of
    the plain model.
    """
    strength = options.read_strength(args)
    fitted = prompting.fitted_prompts(args)
    lines, prompt_options = prompting.texts_and_prompts(args, fitted=fitted)
    texts = [line.text for line in lines]
    space, vectors = options.load_space_and_vectors(args)
    others = values(args, ["max_tokens", "progress"])
    scores = space.score(texts, vectors, strength=strength, **prompt_options, **others)
    # A text that was given as token ids has no spelling but that of those ids.
    originals = [
        given if isinstance(given, str) else scored
        for given, scored in zip(texts, scores.texts, strict=True)
    ]
    rows = printing.as_rows(
        text=scores.texts,
        original=originals,
        log_prob=scores.log_prob.tolist(),
        perplexity=scores.perplexity.tolist(),
        tokens=scores.tokens.tolist(),
        status=["scored"] * len(texts),
        preprocessed=[text != given for text, given in zip(scores.texts, originals, strict=True)],
        line=[line.number or None for line in lines],
    )
    prompts = _prompts_to_report(prompt_options.get("prompts"), prompt_options, fitted)
    printing.save_rows(args, _with_prompts(rows, prompts))
    if args.tokens:
        from sentspace_jax.analysis.tokens import save_table, token_table

        scaled = None if vectors is None else strength * vectors
        numbers = [line.number for line in lines]
        table = token_table(space, texts, scaled, lines=numbers, **prompt_options, **others)
        save_table(still_free(args, args.tokens), table)
    printing.print_table(rows, log_prob=".3f", perplexity=".2f", tokens="d", text="s")
    totals = f"perplexity {scores.total_perplexity:.2f}, {scores.bits_per_byte:.3f} bits per byte"
    print(f"{counted(len(rows), 'sentence')}: {totals}", file=sys.stderr)


LENGTH_PENALTY = Flag(
    "--length-penalty A",
    "A beam search ranks texts by log-probability / length^A. At 0 it favours short texts.",
    default=0.0,
)
_STRATEGY = Group(
    "sampling and search",
    Flag("--samples N", "The number of texts for each prompt or vector.", default=1),
    Flag("--seed N", "The seed of the random draws.", default=0),
    Flag("--temperature T", "Divide the logits by T. At 0, decoding is greedy.", default=1.0),
    Flag("--top-k K", "Draw only from the K likeliest tokens.", type=int),
    Flag("--top-p P", "Draw only from the likeliest tokens that add up to P.", default=1.0),
    Flag("--beam N", "Run a beam search of this width instead of sampling.", type=int),
    LENGTH_PENALTY,
    toggle(
        "--clean",
        "Whether to generate a text again if it has stray characters, which a model learns from "
        "the --byte-noise of its training.",
        shown_default="yes for such a model",
    ),
    note="By default, each token is drawn from the model's whole distribution.",
)


@command(
    TextInput("input INPUT", "A file of prompts. Give - for standard input.", nargs="?"),
    options.rows("text"),
    *options.model_and_vectors("Generate under each vector of this file."),
    options.STRENGTH,
    options.max_tokens("The most tokens to generate after a prompt.", str(DEFAULT_MAX_TOKENS)),
    many(
        "--clamp UNIT=VALUE",
        'Hold a unit of the network at a value, as in c2:17=3. "sentspace neurons" finds units. '
        "May be repeated.",
        default=[],
    ),
    prompting.ONLY_PROMPTS,
    _STRATEGY,
    options.reading(),
    options.PLAN,
    examples=[
        'sentspace generate --prompt "The city" --samples 3 --max-tokens 30',
        ENCODE_EXAMPLE,
        "sentspace generate --vectors owl.npz --samples 3 --max-tokens 30",
    ],
)
def generate(args: Namespace) -> None:
    """Generates text, freely, after prompts or under saved vectors."""
    strength = options.read_strength(args)
    clamp = dict(map(_parse_clamp, args.clamp))
    if len(clamp) < len(args.clamp):
        raise InputError("--clamp names a unit twice, and a unit takes one value")
    chat = prompting.chat_options(args, prompting.fitted_prompts(args))
    prompts = prompting.prompts_alone(args, chat["chat"], texts_first=True)
    from sentspace_jax.engine.generation import Generated, make_strategy

    strategy = values(args, _STRATEGY)
    make_strategy(**strategy)  # This refuses bad flags before a model is downloaded.
    space, vectors = options.load_space_and_vectors(args)
    has_texts = vectors is not None and vectors.has_texts and not vectors.is_changed
    if has_texts and strength == 1 and not prompts and args.temperature and not args.beam:
        logger.info("sampling under the vectors; sentspace decode gives their own texts")
    texts = [prompt.text for prompt in prompts] or None
    others = strategy | chat | values(args, ["max_tokens", "progress"])
    found = space.generate(texts, vectors, strength=strength, clamp=clamp, **others)
    lines = [prompt.number or None for prompt in prompts] or [None]
    # A single prompt serves every vector.
    rows = (sample._asdict() | {"line": lines[sample.source % len(lines)]} for sample in found)
    printing.save_rows(args, rows, [*Generated._fields, "line"])
    printing.print_texts([sample.text for sample in found])
    unfinished = sum(not sample.finished for sample in found)
    if unfinished:
        print(
            f"{unfinished} of {counted(len(found), 'text')} reached the length cap", file=sys.stderr
        )


def _parse_clamp(text: str) -> tuple[str, float]:
    unit, _, value = text.partition("=")
    try:
        return unit, float(value)
    except ValueError as error:
        raise InputError(f"--clamp takes UNIT=VALUE, as in c2:17=3, not {text!r}") from error
