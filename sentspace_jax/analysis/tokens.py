"""The margin, the best rival and the surprisal of each token of a text, as the rows of a table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.analysis.tokenwise import Tokenwise, rate_under, read_tokenwise, token_pieces
from sentspace_jax.base import Tokenizer
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS
from sentspace_jax.space import SentenceSpace, scoring
from sentspace_jax.space.encoding import as_lines
from sentspace_jax.space.prompts import Prompts
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.outputs import ROW_SUFFIXES, check_file_output, check_still_free
from sentspace_jax.storage.tables import write_results
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.display import shared_length
from sentspace_jax.text.examples import Example, end_ids
from sentspace_jax.text.messages import ChatSettings
from sentspace_jax.text.sentences import Texts

__all__ = ["TokenRow", "token_table"]

END = "<end>"
"""How a table spells a token that ends a text, or a turn of a chat."""


class TokenRow(NamedTuple):
    """How the model rates one token of a text, after the prompt and the text's earlier tokens.

    Attributes:
        text_index: The place of the text in the input, from 0.
        line: The line on which the text began in its file, or None if that is not known.
        position: The place of the token in the text, from 0. A prompt's tokens do not count.
        token: What the token adds to the text, or "<end>" for the end token. A character that takes
            several tokens is given to the last of them, and the others are "".
        token_id: The token's id.
        margin: The token's logit minus its rival's. Below 0, the rival beats it.
        rival: What the other token with the highest logit would add, spelled as `token` is.
        rival_id: The rival's id.
        surprisal: The token's surprisal in bits, -log2 p, under the vector.
        plain_surprisal: Its surprisal in bits without any vector.
    """

    text_index: int
    line: int | None
    position: int
    token: str
    token_id: int
    margin: float
    rival: str
    rival_id: int
    surprisal: float
    plain_surprisal: float


def token_table(
    space: SentenceSpace,
    texts: Texts,
    vectors: Vectors | ArrayLike | None = None,
    *,
    prompts: Prompts | None = None,
    chat: bool | None = None,
    system: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    end: bool | None = None,
    max_tokens: int = DEFAULT_MAX_SCORED_TOKENS,
    lines: ArrayLike | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> list[TokenRow]:
    """Rates every token of each text, under its vector and under the plain model.

    Texts, vectors and prompts pair as in `SentenceSpace.score`, so the texts need not be those that
    the vectors were fitted to. `pandas.DataFrame` takes the result as it is.

    Args:
        space: The space that the vectors belong to.
        texts: N texts, each a string or a list of token ids.
        vectors: One vector for each text, or one for all. By default the model is not steered.
        prompts: One prompt for each text, or one for all. A prompt's tokens get no rows. By default
            the prompts are any that the vectors were fitted with.
        chat: Whether the prompts go through the chat template. By default they do if the vectors
            were fitted in a chat.
        system: In a chat, a system message, by default any that the vectors were fitted with.
        chat_template_kwargs: Variables for the chat template, with the same default.
        end: Whether the end token after each text gets a row. By default it does, unless the
            vectors were fitted without one.
        max_tokens: The most tokens that a text may have.
        lines: [N], the line on which each text began in its file, for the rows to record.
        output: A .csv, .tsv, .json or .jsonl file to write the rows to as well.
        overwrite: Whether `output` may replace a file.
        progress: Whether to show a progress bar.

    Returns:
        A row for each token, in the order of the texts and of their tokens.

    Raises:
        InputError: If a text is too long, if the texts, prompts and vectors do not pair, or if
            `output` is refused.
    """
    path = None
    if output is not None:
        sources = vectors.sources if isinstance(vectors, Vectors) else ()
        path = check_file_output(output, ROW_SUFFIXES, overwrite=overwrite, inputs=sources)
    settings = ChatSettings(system, chat_template_kwargs)
    paired = scoring.pair(space, texts, vectors, prompts, chat, settings, end, max_tokens)
    numbers = as_lines(lines, len(paired.examples))
    rows = _rate_examples(paired.space, paired.examples, paired.z, numbers, progress)
    if path is not None:
        check_still_free(path, overwrite)
        save_table(path, rows)
    return rows


def fitted_table(
    space: SentenceSpace, examples: Sequence[Example], vectors: Vectors, progress: bool = False
) -> list[TokenRow]:
    """Rates the very examples that unsplit `vectors` stand for. One without a fit gets no rows."""
    is_left_out = vectors.never_fitted
    fitted = [example for example in examples if not is_left_out[example.text_index]]
    z = space.rows_for(vectors, len(examples))
    return _rate_examples(space, fitted, z, vectors.line, progress)


def save_table(path: PathLike, rows: Sequence[TokenRow]) -> None:
    """Writes the rows to a path that the caller has checked, in the format that it names."""
    write_results(path, (row._asdict() for row in rows), TokenRow._fields)


def _rate_examples(
    space: SentenceSpace,
    examples: Sequence[Example],
    z: np.ndarray,
    lines: np.ndarray,
    progress: bool,
) -> list[TokenRow]:
    """Makes the rows of examples, which find their vectors in z [N, Z] and their `lines` [N]."""
    steered = rate_under(space, examples, z, progress)
    is_plain = not z.any() and space.without_prefix() is space
    plain = steered if is_plain else read_tokenwise(space, examples, progress=progress)
    rows = []
    for example in examples:
        index = example.text_index
        line = int(lines[index]) or None
        rows += _rows_of(space.model.tokenizer, example, line, steered[index], plain[index])
    return rows


def _rows_of(
    tokenizer: Tokenizer, example: Example, line: int | None, steered: Tokenwise, plain: Tokenwise
) -> list[TokenRow]:
    """Spells the tokens of one example and their rivals, beside their ratings."""
    endings = end_ids(tokenizer, example.prompt)
    tokenizer = tokenizer_after(example.prompt, tokenizer)
    ids = example.ids.tolist()
    tokens = list(zip(token_pieces(tokenizer, ids), ids, strict=True))
    if example.end:
        tokens.append((END, endings[0]))
    surprisals = steered.bits.tolist()
    plain_surprisals = plain.bits.tolist()
    rows = []
    for position, (token, token_id) in enumerate(tokens):
        rival = int(steered.rival[position])
        row = TokenRow(
            text_index=example.text_index,
            line=line,
            position=position,
            token=token,
            token_id=token_id,
            margin=float(steered.margin[position]),
            rival=END if rival in endings else _added_text(tokenizer, ids[:position], rival),
            rival_id=rival,
            surprisal=surprisals[position],
            plain_surprisal=plain_surprisals[position],
        )
        rows.append(row)
    return rows


def _added_text(tokenizer: Tokenizer, before: list[int], token: int) -> str:
    """Returns the whole characters that a token adds to the text of the ids before it."""
    text = tokenizer.decode([*before, token])
    # A tokenizer spells the bytes of an unfinished character as U+FFFD.
    return text[shared_length(tokenizer.decode(before), text) :].rstrip("\ufffd")
