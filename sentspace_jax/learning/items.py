"""`Item`: the unit of which minibatches are made, and `Dataset`, which holds all of a run's."""

from collections.abc import Sequence
from typing import NamedTuple

from sentspace_jax.learning.lanes import Passage
from sentspace_jax.storage.learning_report import Source


class Item(NamedTuple):
    """An example, a preference pair or a piece of neutral text, as token ids.

    Attributes:
        passages: The prompt and its answer. A preference pair has the chosen one, and then the
            rejected one.
        teacher: If a prompted model is imitated, the same answer after that model's longer prompt.
            Otherwise it is None, and the teacher is the plain model.
    """

    passages: tuple[Passage, ...]
    teacher: Passage | None = None

    @property
    def targets(self) -> tuple[int, ...]:
        """The scored tokens of all the item's passages."""
        return tuple(token for passage in self.passages for token in passage.targets)

    @property
    def scored(self) -> int:
        """The number of scored tokens in all the item's passages."""
        return sum(passage.scored for passage in self.passages)


class Dataset(NamedTuple):
    """The items of one run.

    Attributes:
        source: What kind of examples they are.
        train: The examples that give gradients.
        dev: The held-out examples.
        neutral: Text that the model sampled, on which it is to stay as it was.
        neutral_dev: More such text, which is held out.
        kept: The user's own text to keep. It may be empty.
        start_is_optional: Whether half of each minibatch is read without its start token.
    """

    source: Source
    train: Sequence[Item]
    dev: Sequence[Item]
    neutral: Sequence[Item]
    neutral_dev: Sequence[Item]
    kept: Sequence[Item]
    start_is_optional: bool = False
