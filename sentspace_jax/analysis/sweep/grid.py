"""The description of a sweep: samples of sentences, and the settings to fit them under."""

import dataclasses
import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_choice, check_integer, check_seed
from sentspace_jax.fit.presets import parse_recipe
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.limits import MAX_BEAM, MAX_TOKENS
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.records import digest
from sentspace_jax.text.examples import Example, Source
from sentspace_jax.text.reading import TextFile, iter_sentences
from sentspace_jax.text.sentences import tokenize
from sentspace_jax.text.subsets import reservoir_sample

logger = logging.getLogger(__name__)

# Sentences drawn for each one wanted, so that enough remain under the length cap.
_OVERSAMPLING = 20


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A random sample of a file's sentences, or a control that is made from such a sample.

    Attributes:
        path: A file of sentences, in any format that the library reads. It cannot be a pipe.
        count: The number of sentences, which are drawn from those within the sweep's length cap.
        kind: "text" takes the sentences as they are. "shuffled" puts the words of each in random
            order. "random" replaces each by as many tokens, drawn uniformly from the vocabulary.
        seed: The seed of the sample and of the controls.
    """

    path: PathLike
    count: int = 100
    kind: str = "text"
    seed: int = 0

    def __post_init__(self) -> None:
        check_integer("count", self.count, 1)
        check_choice("kind", self.kind, ("text", "shuffled", "random"))
        check_seed("seed", self.seed)
        file = TextFile.of(self.path)
        if file.is_standard_input or Path(file).is_fifo():
            raise InputError("a sweep reads its text for each model, so it needs files, not pipes")

    def sentences(self, model: LanguageModel, max_tokens: int) -> list[Example]:
        """Draws the sample and tokenizes it for one model.

        Args:
            model: The model whose tokenizer and preprocessing are used.
            max_tokens: The length cap. Longer sentences are passed over.

        Returns:
            Up to `count` tokenized sentences. A larger `count` only adds to the end of the list.

        Raises:
            InputError: If no sentence that was drawn is within the cap.
        """
        texts = (line.text for line in iter_sentences(self.path, held=False))
        drawn = reservoir_sample(texts, _OVERSAMPLING * self.count, self.seed)[0]
        short = [
            sentence for sentence in tokenize(model, drawn) if 0 < len(sentence.ids) <= max_tokens
        ]
        chosen = [sentence.renumbered(row) for row, sentence in enumerate(short[: self.count])]
        if not chosen:
            raise InputError(f"no sentence drawn from {self.path} has {max_tokens} tokens or fewer")
        if len(chosen) < self.count:
            logger.warning(f"{self.path} gives {len(chosen):,} sentences, not {self.count:,}")
        if self.kind == "text":
            return chosen
        control = _shuffled if self.kind == "shuffled" else _random
        return list(control(model, chosen, self.seed))


def _shuffled(model: LanguageModel, sentences: list[Example], seed: int) -> Iterator[Example]:
    """Yields each sentence with its words in random order."""
    for sentence in sentences:
        words = sentence.text.split(" ")
        random.Random(f"{seed} {sentence.text}").shuffle(words)
        text = " ".join(words)
        yield Example(
            text, np.array(model.tokenizer.encode(text), np.int32), Source(sentence.text_index)
        )


def _random(model: LanguageModel, sentences: list[Example], seed: int) -> Iterator[Example]:
    """Yields, for each sentence, a text of as many tokens that are drawn uniformly."""
    tokenizer = model.tokenizer
    if hasattr(tokenizer, "learned_ids"):  # these leave out bytes, as random bytes are not text
        vocabulary = np.array(tokenizer.learned_ids())
    else:
        specials = [tokenizer.start_id, *tokenizer.end_ids]
        vocabulary = np.setdiff1d(np.arange(len(model.network.readout.bias)), specials)
    for sentence in sentences:
        generator = np.random.RandomState([seed, sentence.text_index])
        ids = generator.choice(vocabulary, len(sentence.ids)).astype(np.int32)
        yield Example(tokenizer.decode(ids.tolist()), ids, Source(sentence.text_index))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grid:
    """The settings of a sweep. Each sentence is run once under every combination of them.

    Attributes:
        models: The models by name, each as `load` takes it. A transformer is measured at its
            middle block. To choose another site, give `load(..., site=...).model`.
        datasets: The samples of sentences, by name.
        dims: The sizes of z, where None stands for the model's own size. A mapping from the models'
            names gives each model its own list.
        recipes: The recipes by name, each as a text such as "fast" or "fast:shortlist=100". A
            recipe that stops as soon as its text is recovered is fitted once for each beam width,
            or only for the width that it names. Any other recipe is fitted once and decoded at
            every width.
        beams: The beam widths for decoding.
        inits: The number of random starting vectors for each sentence.
        projections: The number of random projection matrices for each dim below the model's own.
        seed: The seed of the first start and of the first projection. The others count up from it.
        max_tokens: The length cap, both for choosing sentences and for decoding.
        chunk_size: The largest number of fits that run, and are saved, together.
    """

    models: Mapping[str, PathLike | LanguageModel]
    datasets: Mapping[str, Dataset]
    dims: Sequence[int | None] | Mapping[str, Sequence[int | None]] = (None,)
    recipes: Mapping[str, str] = dataclasses.field(default_factory=lambda: {"fast": "fast"})
    beams: Sequence[int] = (5,)
    inits: int = 1
    projections: int = 1
    seed: int = 0
    max_tokens: int = 100
    chunk_size: int = 256

    def __post_init__(self) -> None:
        lists = {name: getattr(self, name) for name in ("models", "datasets", "recipes", "beams")}
        lists |= {f"dims of {model}": self.dims_of(model) for model in self.models}
        for name, values in lists.items():
            if not values or len(set(values)) < len(values):
                raise InputError(f"{name} must hold at least one entry, and none twice")
        for beam in self.beams:
            check_integer("beam", beam, 1, MAX_BEAM)
        for name in ("inits", "projections", "chunk_size"):
            check_integer(name, getattr(self, name), 1)
        check_seed("seed", self.seed)
        check_seed("the last seed", self.seed + max(self.inits, self.projections) - 1)
        check_integer("max_tokens", self.max_tokens, 1, MAX_TOKENS)
        list(self.fittings())  # refuses a bad recipe

    def dims_of(self, model: str) -> Sequence[int | None]:
        """Returns the sizes of z that the grid tries for one model.

        Args:
            model: The model's name in `models`.
        """
        return self.dims.get(model, ()) if isinstance(self.dims, Mapping) else self.dims

    def fittings(
        self, model: LanguageModel | None = None
    ) -> Iterator[tuple[str, Recipe, tuple[int, ...]]]:
        """Lists the fits that the grid's recipes and beam widths call for.

        Args:
            model: The model for which the recipes are resolved, since `fast` is tuned for each
                kind.

        Yields:
            A recipe's name, the `Recipe` to fit by, and the widths at which that fit is decoded.
        """
        for name, text in self.recipes.items():
            recipe = parse_recipe(text, model=model)
            if recipe.early_stop:
                # A text that names its own width overrides each of the grid's.
                widths = (parse_recipe(text, beam=width).beam for width in self.beams)
                for beam in dict.fromkeys(widths):
                    yield name, parse_recipe(text, beam=beam, model=model), (beam,)
            else:
                yield name, recipe, tuple(self.beams)


class GridDescription(NamedTuple):
    """A grid as sweep.json holds it, with what is needed to compare it with an earlier grid.

    Attributes:
        settings: The flat JSON values that are stored.
        own_dims: Each model's own size of z, by the model's name.
        sentences: The sentences that were drawn, by the names of the model and the data set.
    """

    settings: dict[str, Any]
    own_dims: dict[str, int]
    sentences: Mapping[str, Mapping[str, list[Example]]]

    def losses(self, before: Mapping[str, Any]) -> Iterator[str]:
        """Names each of the earlier settings `before` that this grid drops or changes."""
        for key, then in before.items():
            if key not in self.settings:
                if not key.startswith("dims of "):  # a missing model is reported by its own key
                    yield f"{key} is left out"
            elif not self._covers(key, then):
                yield f"{key} was {then} and is now {self.settings[key]}"

    def _covers(self, key: str, then: Any) -> bool:
        """Tests whether this grid has every run that a setting's earlier value, `then`, gave."""
        now = self.settings[key]
        if then == now or key == "chunk_size":
            return True
        if key in ("inits", "projections"):
            return isinstance(then, int) and then < now
        if key == "beams":
            return set(then) <= set(now)
        if key.startswith("dims of "):
            own = self.own_dims[key.removeprefix("dims of ")]
            return {dim or own for dim in then} <= {dim or own for dim in now}
        if key.startswith("dataset "):
            # A larger count adds sentences at the end. The record is of the first model's sample.
            count = str(then).partition(" ")[0]
            samples = (drawn[key.removeprefix("dataset ")] for drawn in self.sentences.values())
            return count.isdecimal() and any(
                _describe_sample(sample[: int(count)]) == then for sample in samples
            )
        return False


def describe_grid(
    grid: Grid,
    models: Mapping[str, LanguageModel],
    sentences: Mapping[str, Mapping[str, list[Example]]],
) -> GridDescription:
    """Describes a grid, given its loaded models and the sentences that were drawn for each."""
    settings: dict[str, Any] = {}
    for name, model in models.items():
        settings[f"model {name}"] = identify(model, 12)
        settings[f"dims of {name}"] = [dim and int(dim) for dim in grid.dims_of(name)]
    for name, sample in next(iter(sentences.values())).items():
        settings[f"dataset {name}"] = _describe_sample(sample)
    settings |= {f"recipe {name}": text for name, text in grid.recipes.items()}
    settings["beams"] = [int(beam) for beam in grid.beams]
    for name in ("inits", "projections", "seed", "max_tokens", "chunk_size"):
        settings[name] = int(getattr(grid, name))
    own_dims = {name: model.network.offset_dim for name, model in models.items()}
    return GridDescription(settings, own_dims, sentences)


def _describe_sample(sample: Sequence[Example]) -> str:
    texts = [sentence.text for sentence in sample]
    return f"{len(sample)} sentences, sha256:{digest(texts, 12)}"


def identify(model: LanguageModel, digits: int | None = None) -> str:
    """Returns the model's fingerprint, or its first `digits`, followed by any site."""
    return model.fingerprint[:digits] + (f" at {model.site}" if model.site else "")
