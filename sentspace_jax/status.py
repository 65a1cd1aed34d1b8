"""What became of a sentence."""

import enum


class Status(enum.StrEnum):
    """Equal to its own lower-case name, which is what files hold. `message` is for people."""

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

    @property
    def code(self) -> int:
        """Stands for the status in arrays, as in the result of `fit`. It is never saved."""
        return _BY_CODE.index(self)

    @classmethod
    def from_code(cls, code: int) -> "Status":
        """The inverse of `code`."""
        return _BY_CODE[int(code)]

    @property
    def message(self) -> str:
        """What happened, and what to try."""
        return _MESSAGES[self]

    @property
    def shorter_text_helps(self) -> bool:
        """Whether the text may be more than one vector holds."""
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
}
