"""What `Vectors` know about their texts. They hold no text, but can recognise one."""

from typing import NamedTuple

from sentspace_jax.status import Status
from sentspace_jax.storage.vector_file import text_checksum
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.examples import Prompt, restore_prompts


class StoredText(NamedTuple):
    """A text that is known only by its checksum. In a verdict it stands in for the `Example`.

    Attributes:
        span: The rows that hold the text. A split text has several.
        checksum: The checksum of the whole text. It is None if the rows stand for no text, or if
            they lack the last piece of a split text.
        by_ids: Whether the checksum is of the text's ids, and not of its characters.
        content_length: How many ids or characters the checksum covers. It is recorded only for a
            text without an end token, and is otherwise 0.
        prompt: What precedes the text, if anything.
        end: Whether an end token must follow the text.
    """

    span: slice
    checksum: int | None
    by_ids: bool
    content_length: int
    prompt: Prompt | None
    end: bool

    def matches(self, content: str | list[int]) -> bool:
        """Tells whether a string or a list of ids has this text's checksum."""
        return text_checksum(content) == self.checksum


def stored_texts(vectors: Vectors) -> list[StoredText]:
    """Returns what the vectors know about each of their texts, in order."""
    rows = len(vectors.status)
    prompts = restore_prompts(vectors.framing, rows)
    # The checksum of the whole text is in the row of its last piece.
    is_last = vectors.piece == vectors.pieces - 1
    has_checksum = (is_last & (vectors.status != Status.EMPTY.value)).tolist()
    checksums = vectors.text_checksum.tolist()
    by_ids = [False] * rows if vectors.by_ids is None else vectors.by_ids.tolist()
    lengths = [0] * rows if vectors.text_length is None else vectors.text_length.tolist()
    texts = []
    for span in vectors.spans():
        last = span.stop - 1
        checksum = checksums[last] if has_checksum[last] else None
        texts.append(
            StoredText(span, checksum, by_ids[last], lengths[last], prompts[last], vectors.end)
        )
    return texts
