"""The statuses that say how the fit of a text ended, or why the text was not fitted."""

import enum


class Status(enum.StrEnum):
    """How the fit of one text ended, or why the text was not fitted.

    A status is a string that equals its own name in lower case, so `Status.RECOVERED ==
    "recovered"`. Vector files hold those strings.

    Attributes:
        RUNNING: The fit has not ended yet.
        RECOVERED: Decoding the vector gives the text back.
        STEP_LIMIT: The fit ran out of steps or evaluations before the text was recovered.
        CONVERGED: The solver reached a minimum, but the vector there decodes to another text.
        LINE_SEARCH_FAILED: The solver found no step that lowers the loss.
        NOT_FINITE: The loss or its gradient became NaN or infinite.
        EMPTY: The row stands for no text.
        TOO_LONG: The text has more tokens than the length cap.
        LOSSY_TOKENS: The model's tokenizer does not give the text back unchanged.
        DECODED_DIFFERENTLY: The text was recovered when it was fitted, but the vector now decodes
            to another text.
        HOLDS_END_TOKEN: One of the text's own tokens is an end token, at which decoding would stop.
        CHANGED: The vector was scaled or added to after its fit, whose verdict no longer holds.
    """

    RUNNING = enum.auto()
    RECOVERED = enum.auto()
    STEP_LIMIT = enum.auto()
    CONVERGED = enum.auto()
    LINE_SEARCH_FAILED = enum.auto()
    NOT_FINITE = enum.auto()
    EMPTY = enum.auto()
    TOO_LONG = enum.auto()
    LOSSY_TOKENS = enum.auto()
    DECODED_DIFFERENTLY = enum.auto()
    HOLDS_END_TOKEN = enum.auto()
    CHANGED = enum.auto()

    @property
    def code(self) -> int:
        """The integer that stands for this status in arrays, as in the result of `fit`.

        Codes are never saved in files.
        """
        return _BY_CODE.index(self)

    @classmethod
    def from_code(cls, code: int) -> "Status":
        """Returns the status that an integer code stands for.

        Args:
            code: A status's `code`, such as the `status` in the result of `fit`.
        """
        return _BY_CODE[int(code)]

    @property
    def message(self) -> str:
        """A phrase for people that says what happened and, after a failure, what to try."""
        return _MESSAGES[self]

    @property
    def shorter_text_helps(self) -> bool:
        """Whether the text may be too much for one vector, so that splitting it could help."""
        return self in (
            Status.STEP_LIMIT,
            Status.CONVERGED,
            Status.LINE_SEARCH_FAILED,
            Status.TOO_LONG,
        )


_BY_CODE = list(Status)
_MESSAGES = {
    Status.RUNNING: "still being fitted",
    Status.RECOVERED: "decoding the vector gives the text back",
    Status.STEP_LIMIT: "the solver ran out of steps; try more --steps or another --seed",
    Status.CONVERGED: "the solver's minimum decodes to other text; try another --seed",
    Status.LINE_SEARCH_FAILED: "no step was found that lowers the loss; try --recipe fast",
    Status.NOT_FINITE: "the loss or its gradient is NaN or infinite; check the model and the init",
    Status.EMPTY: "the row stands for no text",
    Status.TOO_LONG: "it has more tokens than the cap; raise --max-tokens",
    Status.LOSSY_TOKENS: "the model's tokenizer does not give this text back unchanged",
    Status.DECODED_DIFFERENTLY: "it was recovered when fitted, but not now; check z and the beam",
    Status.HOLDS_END_TOKEN: "one of its tokens is an end token; check the model's eos_token_id",
    Status.CHANGED: "the vector was scaled or added to after its fit, and need not say the text",
}
