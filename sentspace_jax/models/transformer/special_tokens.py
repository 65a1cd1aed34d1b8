"""Which tokens start and end a sentence."""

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
# What tokenizers call them, where no file says.
_USUAL = {
    "bos_token": ("<s>", "<bos>", "<|begin_of_text|>"),
    "eos_token": ("<|endoftext|>", "</s>", "<eos>", "<|end_of_text|>"),
}


def read_tokenizer(
    source: Source, config: Config, family: Family, vocab_size: int
) -> PretrainedTokenizer:
    """Reads the tokenizer, with the ids that the configs name, or else those of its own files.

    An id outside the vocabulary is passed over: it is mostly the default of the config's class,
    left there by a model with a tokenizer of its own.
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
    """Returns the tokenizer with the end ids that stored vectors were fitted with.

    They may have been fitted where the hub's cache lacked generation_config.json, or had it when
    this one does not. If neither gives the source's fingerprint, `tokenizer` is returned as it is.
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
    configs = [config]
    if generation_config is not None:
        configs.append(Config(read_json(generation_config), f"{source.name}: {GENERATION_CONFIG}"))

    def named(key: str) -> list[int]:
        ids = [token for one in configs for token in _ids(one, key)]
        return ids if key in config.values else ids or _ids(Config(family.defaults, ""), key)

    def usable(ids: list[int], role: str) -> list[int]:
        ids = [token for token in ids if 0 <= token < vocab_size]
        return ids or [one for one in _own_ids(source, role) if one < vocab_size][:1]

    starts, ends = named("bos_token_id"), usable(named("eos_token_id"), "eos_token")
    if not ends:
        raise InputError(
            f"{source.name} has no eos_token_id below {vocab_size:,}, and its tokenizer names no "
            "end token, so its sentences could not end"
        )
    start_id = ((starts and usable(starts, "bos_token")) or ends)[0]
    end_ids = tuple(dict.fromkeys(ends))
    return PretrainedTokenizer(source.file(TOKENIZER), start_id=start_id, end_ids=end_ids)


def _ids(config: Config, key: str) -> list[int]:
    value = config.get(key, int | list[int], [])
    return value if isinstance(value, list) else [value]


def _own_ids(source: Source, role: str) -> list[int]:
    """The tokenizer's candidates for its "bos_token" or "eos_token", the best first."""
    tokenizer, names = PretrainedTokenizer(source.file(TOKENIZER), start_id=0, end_ids=()), []
    for path in filter(None, map(source.optional, _TOKENIZER_CONFIGS)):
        token = read_json(path).get(role)
        names.append(str(token.get("content") if isinstance(token, dict) else token or ""))
    names += [name for name in _USUAL[role] if name in tokenizer.markers]
    return [tokenizer.vocabulary[name] for name in names if name in tokenizer.vocabulary]
