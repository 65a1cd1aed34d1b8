"""What a `SentenceSpace` does: from sentences to vectors and back, scoring and generating."""

import dataclasses
import logging
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import sentspace_jax as ss
from sentspace_jax.cli import options, printing, prompting
from sentspace_jax.cli.command import command, still_free, values
from sentspace_jax.cli.flags import Flag, Group, Input, Output, TextInput, many, switch, toggle
from sentspace_jax.cli.process import is_leader
from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS, DEFAULT_MAX_TOKENS
from sentspace_jax.storage.outputs import PAGE_SUFFIXES, VECTOR_SUFFIXES
from sentspace_jax.text.display import printable

if TYPE_CHECKING:
    from sentspace_jax.decoding.verdict import Decoded

logger = logging.getLogger(__name__)

EXAMPLES = (
    "The model never saw this sentence, and none of its weights will change.",
    "Seven purple otters audited the lighthouse on Tuesday.",
    "Fares rose 4.7% to €2.35, the ferry company said.",
    "Even a 猫 or a 🦉 comes back, byte for byte.",
)
_SPLIT = switch("--split", "cut a text that one vector cannot hold into several")
_PAGE = Output("--page P.html", "also show each token's margin on a page", PAGE_SUFFIXES)
_FITTING = prompting.PROMPTS, prompting.SHARED, _SPLIT, *options.FITTING, options.HOSTS
_VECTORS = Output(
    "--output V.npz",
    "the vector file; run again to resume",
    VECTOR_SUFFIXES,
    resumes=True,
    required=True,
)
_VERDICT_KEYS = (
    *("text", "tokens", "exact_match", "prefix_match", "bleu", "decoded", "recovered", "status"),
    *("fit_status", "margin", "evaluations", "text_index", "line", "pieces"),
    *("log_prob", "finished"),
)
_MATCH = "exact match {0.exact_match:.1f}, prefix match {0.prefix_match:.1f}, BLEU {0.bleu:.1f}"


@command(*options.TEXTS, options.rows(), _PAGE, *_FITTING)
def recover(args: Namespace) -> int:
    """Encode sentences, decode them again and show how well they came back."""
    if args.page and args.split:
        raise InputError("--page shows one vector for each text, so it takes no --split")
    lines, framing = prompting.read_pairs(args, default=EXAMPLES)
    space, texts = options.load_space(args), [line.text for line in lines]
    vectors = space.encode(
        texts, split=args.split, **framing, **options.encode_options(args, space)
    )
    if not is_leader():
        return 0
    results = space.compare(texts, vectors, progress=args.progress)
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
    for result, prompt in zip(results, vectors.prompts or [None] * len(results), strict=True):
        _print_recovery(result, prompt)
    matches = (ss.metrics.Match(one.exact_match, one.prefix_match, one.bleu) for one in results)
    print("mean", _MATCH.format(ss.metrics.mean_match(matches)), flush=True)
    return printing.report_statuses(lines, [result.status for result in results], args)


def _with_prompts(
    rows: Iterable[printing.Row], prompts: Sequence[object] | None
) -> Iterable[printing.Row]:
    """A single prompt serves all rows."""
    if prompts is None:
        return rows
    return (row | {"prompt": prompts[at % len(prompts)]} for at, row in enumerate(rows))


def _print_recovery(result: "ss.Recovery", prompt: object) -> None:
    facts = f"{result.tokens} tokens, {result.evaluations} evaluations"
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


@command(*options.TEXTS, _VECTORS, *_FITTING, resumes=True)
def encode(args: Namespace) -> int:
    """Fit one vector for each sentence and save them."""
    lines, framing = prompting.read_pairs(args)
    space = options.load_space(args)
    vectors = space.encode(
        [line.text for line in lines],
        lines=[line.number for line in lines],
        split=args.split,
        output=args.output,
        overwrite=args.overwrite,
        **framing,
        **options.encode_options(args, space),
    )
    if not is_leader():
        return 0
    if len(vectors) > len(lines):
        print(f"{len(vectors):,} vectors hold {len(lines):,} texts", file=sys.stderr)
    return printing.report_statuses(lines, list(map(vectors.status_of, vectors.spans())), args)


@command(
    Input("vectors V.npz", "a file from sentspace encode"),
    TextInput("--prompts FILE", "other prompts to decode under", dest="input"),
    options.rows("text"),
    prompting.ONLY_PROMPTS,
    options.reading(),
    Input("--model", "where the model is, if it has moved"),
    Flag("--dim N", "refuse vectors of any other size", type=int),
    Flag("--beam N", "beam width (default: as fitted)", type=int),
    options.max_tokens("as fitted"),
    options.STRICT,
    options.PLAN,
)
def decode(args: Namespace) -> int:
    """Print the texts that saved vectors stand for."""
    vectors = ss.Vectors.load(args.vectors)
    if args.dim not in (None, vectors.z.shape[1]):
        raise InputError(f"{args.vectors} has dim {vectors.z.shape[1]}, not {args.dim}")
    prompts = [line.text for line in prompting.read_prompts(args)] or None
    is_own = prompts is None and args.chat in (None, vectors.chat)
    if args.strict and not is_own:
        raise InputError("--strict judges vectors under their own prompts, so it takes no others")
    space = options.load_space(args, vectors)
    search = values(args, ["chat", "beam", "max_tokens", "progress"])
    found = space.search_texts(vectors, prompts=prompts, **search)
    if is_own:
        pairs = zip(vectors.spans(), found, strict=True)
        rows = [_decoded_row(space, vectors, *pair) for pair in pairs]
    else:
        rows = [
            {"decoded": one.text, "log_prob": one.log_prob, "finished": one.finished}
            for one in found
        ]
    printing.save_rows(args, _with_prompts(rows, prompts or vectors.prompts), _VERDICT_KEYS)
    printing.print_texts([decoded.text for decoded in found])
    if args.beam not in (None, vectors.beam):
        logger.warning(f"these vectors were fitted for beam {vectors.beam}, not {args.beam}")
    status = 0
    if is_own:
        status = printing.report_count([row["recovered"] for row in rows], args.strict)
    if is_own or vectors.blank.any():
        status |= printing.report_never_fitted(vectors)
    return status


def _decoded_row(
    space: "ss.SentenceSpace", vectors: "ss.Vectors", span: slice, decoded: "Decoded"
) -> printing.Row:
    """The file holds no text, so what depends on it is known only when the checksum agrees."""
    from sentspace_jax.decoding.verdict import judge

    status = judge(vectors, span, decoded, space.model.tokenizer)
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
    prompting.PROMPTS,
    *options.model_and_vectors("score each sentence under its vector, or all under one"),
    Flag("--max-tokens N", "a longer sentence is refused", default=DEFAULT_MAX_SCORED_TOKENS),
)
def score(args: Namespace) -> None:
    """Print the log-probability and perplexity of sentences."""
    lines, framing = prompting.read_pairs(args)
    texts = [line.text for line in lines]
    space, vectors = options.load_space_and_vectors(args)
    scores = space.score(texts, vectors, **framing, **values(args, ["max_tokens", "progress"]))
    originals = [one if isinstance(one, str) else scores.texts[at] for at, one in enumerate(texts)]
    rows = printing.as_rows(
        text=scores.texts,
        original=originals,
        log_prob=scores.log_prob.tolist(),
        perplexity=scores.perplexity.tolist(),
        tokens=scores.tokens.tolist(),
        status=["scored"] * len(texts),
        preprocessed=[text != one for text, one in zip(scores.texts, originals, strict=True)],
        line=[line.number or None for line in lines],
    )
    prompts = framing.get("prompts", None if vectors is None else vectors.prompts)
    printing.save_rows(args, _with_prompts(rows, prompts))
    printing.print_table(rows, log_prob=".3f", perplexity=".2f", tokens="d", text="s")
    totals = f"perplexity {scores.total_perplexity:.2f}, {scores.bits_per_byte:.3f} bits per byte"
    print(f"{len(rows)} sentences: {totals}", file=sys.stderr)


LENGTH_PENALTY = Flag(
    "--length-penalty A", "a beam ranks by log-probability / length^A", default=0.0
)
_STRATEGY = Group(
    "strategy",
    Flag("--samples N", "texts for each prompt or vector", default=1),
    Flag("--seed N", "seed of the draws", default=0),
    Flag("--temperature T", "0 is greedy", default=1.0),
    Flag("--top-k K", "draw from the K likeliest tokens", type=int),
    Flag("--top-p P", "draw from the likeliest share P", default=1.0),
    Flag("--beam N", "search with this width instead of sampling", type=int),
    LENGTH_PENALTY,
    toggle("--clean", "replace a text with stray characters (default: if trained with byte noise)"),
    note="The default is ancestral sampling.",
)


@command(
    TextInput("input INPUT", "a file of prompts, or - for stdin", nargs="?"),
    prompting.ONLY_PROMPTS,
    options.rows("text"),
    options.reading(),
    *options.model_and_vectors("generate under each vector"),
    options.max_tokens(f"{DEFAULT_MAX_TOKENS} after the prompt"),
    many("--clamp UNIT=VALUE", "hold a unit at a value, as in c2:17=3; repeatable", default=[]),
    _STRATEGY,
)
def generate(args: Namespace) -> None:
    """Generate text, from nothing, a prompt or saved vectors."""
    clamp = dict(map(_parse_clamp, args.clamp))
    if len(clamp) < len(args.clamp):
        raise InputError("--clamp names a unit twice, and a unit takes one value")
    prompts = prompting.read_prompts(args, texts_first=True)
    from sentspace_jax.engine.generation import Generated, make_strategy

    strategy = values(args, _STRATEGY)
    make_strategy(**strategy)  # checks it before a model is downloaded
    space, vectors = options.load_space_and_vectors(args)
    if vectors is not None and not prompts and args.temperature and not args.beam:
        logger.info("sampling under the vectors; sentspace decode gives their own texts")
    texts = [prompt.text for prompt in prompts] or None
    found = space.generate(
        texts, vectors, **strategy, clamp=clamp, **values(args, ["chat", "max_tokens", "progress"])
    )
    lines = [prompt.number or None for prompt in prompts] or [None]
    # A single prompt serves every vector.
    rows = (one._asdict() | {"line": lines[one.source % len(lines)]} for one in found)
    printing.save_rows(args, rows, [*Generated._fields, "line"])
    printing.print_texts([one.text for one in found])
    if cut := sum(not one.finished for one in found):
        print(f"{cut} of {len(found)} texts reached the length cap", file=sys.stderr)


def _parse_clamp(text: str) -> tuple[str, float]:
    unit, _, value = text.partition("=")
    try:
        return unit, float(value)
    except ValueError as error:
        raise InputError(f"--clamp takes UNIT=VALUE, as in c2:17=3, not {text!r}") from error
