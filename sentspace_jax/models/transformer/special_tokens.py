"""Reads a transformer's tokenizer, and decides which tokens start and end a sentence."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from sentspace_jax.errors import InputError
from sentspace_jax.models.sources import GENERATION_CONFIG, Source
from sentspace_jax.models.transformer.config import Config
from sentspace_jax.models.transformer.families import Family
from sentspace_jax.storage.records import read_json
from sentspace_jax.text.tokenizer import PretrainedTokenizer

TOKENIZER = "tokenizer.json"
_TOKENIZER_CONFIGS = "tokenizer_config.json", "special_tokens_map.json"
# The usual spellings of the start and end tokens, which are tried if no file names them.
_USUAL = {
    "bos_token": ("<s>", "<bos>", "<|begin_of_text|>"),
    "eos_token": ("<|endoftext|>", "</s>", "<eos>", "<|end_of_text|>"),
}


def read_tokenizer(
    source: Source, config: Config, family: Family, vocab_size: int
) -> PretrainedTokenizer:
    """Reads a model's tokenizer, with its start and end tokens.

    The ids come from config.json and generation_config.json, or failing those, from the tokenizer's
    own files. An id outside the vocabulary is ignored. It is usually the default of the config's
    class, left behind in a model that has a tokenizer of its own.

    Raises:
        InputError: If no end token can be found.
    """
    is_cached = (source.folder / GENERATION_CONFIG).is_file()
    if source.fingerprint and source.is_settled and not is_cached:
        # Stored vectors were most likely fitted with what the cache holds, so the hub is asked
        # only if `match_tokenizer` finds that they were not.
        return _read(source, None, config, family, vocab_size)
    return _read(source, source.optional(GENERATION_CONFIG), config, family, vocab_size)


def match_tokenizer(
    tokenizer: PretrainedTokenizer,
    fingerprint_with: Callable[[PretrainedTokenizer], str],
    source: Source,
    config: Config,
    family: Family,
    vocab_size: int,
) -> PretrainedTokenizer:
    """Returns the tokenizer with the end tokens that stored vectors were fitted with.

    generation_config.json can add end tokens, and so change the fingerprint. The vectors may have
    been fitted on a machine whose cache of the hub lacked that file, or had it when this one does
    not. So the tokenizer is tried both with the file and without it.

    Args:
        tokenizer: The result of `read_tokenizer`. It is returned if no other matches better.
        fingerprint_with: Computes the model's fingerprint with a given tokenizer.
        source: The model's files, with the fingerprint that the vectors record.
        config: The model's config.json.
        family: The model's family.
        vocab_size: The number of tokens that the network has.
    """
    if not (source.revision and source.fingerprint):
        return tokenizer
    if fingerprint_with(tokenizer) == source.fingerprint:
        return tokenizer
    for path in (source._replace(is_settled=False).optional(GENERATION_CONFIG), None):
        with contextlib.suppress(InputError):  # without that file it may have no end id
            other = _read(source, path, config, family, vocab_size)
            if fingerprint_with(other) == source.fingerprint:
                return other
    return tokenizer


def _read(
    source: Source, generation_config: Path | None, config: Config, family: Family, vocab_size: int
) -> PretrainedTokenizer:
    """Reads the tokenizer, with the ids that `config` and any `generation_config` name."""
    configs = [config]
    if generation_config is not None:
        configs.append(Config(read_json(generation_config), f"{source.name}: {GENERATION_CONFIG}"))

    def named(key: str) -> list[int]:
        ids = [token for holder in configs for token in _ids(holder, key)]
        if ids or key in config.values:  # an explicit null turns the family's default off
            return ids
        return _ids(Config(family.defaults, ""), key)

    def usable(ids: list[int], role: str) -> list[int]:
        ids = [token for token in ids if 0 <= token < vocab_size]
        return ids or [token for token in _own_ids(source, role) if token < vocab_size][:1]

    starts = named("bos_token_id")
    ends = usable(named("eos_token_id"), "eos_token")
    if not ends:
        raise InputError(
            f"{source.name} has no eos_token_id below {vocab_size:,}, and its tokenizer names no "
            "end token, so its sentences could not end"
        )
    if starts:
        starts = usable(starts, "bos_token")
    # A model without a start token begins a text with its end token, as after an earlier text.
    start_id = starts[0] if starts else ends[0]
    end_ids = tuple(dict.fromkeys(ends))
    return PretrainedTokenizer(source.file(TOKENIZER), start_id=start_id, end_ids=end_ids)


def _ids(config: Config, key: str) -> list[int]:
    """Reads a setting that may be one id, a list of ids or absent, as a list."""
    value = config.get(key, int | list[int], [])
    return value if isinstance(value, list) else [value]


def _own_ids(source: Source, role: str) -> list[int]:
    """Lists the tokenizer's own candidates for "bos_token" or "eos_token", the best first."""
    tokenizer = PretrainedTokenizer(source.file(TOKENIZER), start_id=0, end_ids=())
    names = []
    for path in filter(None, map(source.optional, _TOKENIZER_CONFIGS)):
        token = read_json(path).get(role)
        names.append(str(token.get("content") if isinstance(token, dict) else token or ""))
    names += [name for name in _USUAL[role] if name in tokenizer.markers]
    return [tokenizer.vocabulary[name] for name in names if name in tokenizer.vocabulary]
