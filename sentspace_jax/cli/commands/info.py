"""The command that says what a file or a folder holds. It imports no JAX and reads no weights."""

import collections
import json
import math
from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sentspace_jax as ss
from sentspace_jax.cli.command import command
from sentspace_jax.cli.commands.space import ENCODE_EXAMPLE
from sentspace_jax.cli.flags import Input
from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.storage.files import expand_home
from sentspace_jax.storage.records import validated
from sentspace_jax.text.display import printable
from sentspace_jax.text.preprocessing import Preprocessing

if TYPE_CHECKING:
    from sentspace_jax.models.sources import Source
    from sentspace_jax.models.transformer.architecture import Architecture
    from sentspace_jax.storage.gguf_file import GgufTensor
    from sentspace_jax.storage.imported import Origin
    from sentspace_jax.storage.provenance import Provenance
    from sentspace_jax.storage.tensors import Stored

Facts = dict[str, object]  # Values by name. Those that are None are not printed.

_WANTED = f"a file of vectors, a model's folder or GGUF file, a prepared corpus or {DEFAULT_MODEL}"


@command(
    Input("path PATH", f"What to describe: {_WANTED}."),
    examples=[f"sentspace info {DEFAULT_MODEL}", ENCODE_EXAMPLE, "sentspace info owl.npz"],
)
def info(args: Namespace) -> None:
    """Describes a file of vectors, a model or a prepared corpus."""
    facts = {name: value for name, value in _describe(args.path).items() if value is not None}
    report = facts.pop("report", None)
    width = max(map(len, facts))
    for name, value in facts.items():
        shown = f"{value:,}" if type(value) is int else str(value)
        print(f"{name:{width}}  {printable(shown)}")
    if report is not None:
        print(f"\n{report}")


def _describe(name: str) -> Facts:
    """Finds out what kind of thing a path holds, and returns the facts about it."""
    from sentspace_jax.corpus.folder import RECORD
    from sentspace_jax.models.configs import CONFIG, kind_of
    from sentspace_jax.models.sources import find_source
    from sentspace_jax.storage.imported import is_gguf_model

    path = expand_home(name)
    if name != DEFAULT_MODEL and not path.is_dir():
        if path.is_file():
            return _gguf_model(path) if is_gguf_model(path) else _vectors(path)
        absent = "does not exist, and info looks up no Hugging Face id"
        cause = "is no regular file" if path.exists() else absent
        raise InputError(f"{name} {cause}: give {_WANTED}")
    source = find_source(name)
    if (source.folder / CONFIG).is_file():
        kinds = {"lstm": _lstm, "transformer": _transformer, "seq2seq": _encoder}
        return kinds[kind_of(source.folder)](source)
    if (source.folder / RECORD).is_file():
        return _corpus(source.folder)
    raise InputError(f"{name} has no {CONFIG} and no {RECORD}: give {_WANTED}")


def _vectors(path: Path) -> Facts:
    vectors = ss.Vectors.load(path)
    if vectors.origin is not None:
        return _imported(vectors, vectors.origin)
    spans = vectors.spans()
    prompts = vectors.framing.prompts
    kwargs = vectors.framing.chat_template_kwargs
    kind = "shared vector" if vectors.shared else "vectors"
    is_fitted_style = vectors.is_style and vectors.has_texts
    return {
        "kind": "learned steering vector" if vectors.is_learned else kind,
        "vectors": len(vectors),
        "texts": len(spans) if vectors.has_texts else None,
        "split texts": sum(bool(vectors.pieces[span.start] > 1) for span in spans) or None,
        **_space(vectors.provenance),
        "beam": vectors.beam,
        "max tokens": vectors.max_tokens,
        "prompts": f"{len({prompt.ids for prompt in prompts}):,} distinct" if prompts else None,
        "chat": "yes" if vectors.chat else None,
        "system": repr(vectors.framing.system) if vectors.framing.system else None,
        "chat template kwargs": json.dumps(kwargs) if kwargs else None,
        "end token": None if vectors.end else "no",
        "fitted with": _listed(vectors.fitting, "objective", "solver", "steps", "seed"),
        "aim": "likelier texts, which need not be recovered" if is_fitted_style else None,
        "changed": "scaled or summed since the fit" if vectors.is_changed else None,
        "when fitted": _endings(vectors),
        "report": vectors.report,
    }


def _endings(vectors: "ss.Vectors") -> str | None:
    """Counts how the fits ended, or returns None if no row has a verdict."""
    no_verdict = ss.Status.EMPTY, ss.Status.CHANGED
    statuses: list[str] = list(map(vectors.status_of, vectors.spans()))
    if all(status in no_verdict for status in statuses):
        return None
    if vectors.is_style:
        # A fit for a style is meant to stop before it says its texts.
        as_meant = ss.Status.RECOVERED, ss.Status.STEP_LIMIT, ss.Status.CONVERGED
        statuses = ["fitted" if status in as_meant else status for status in statuses]
    counts = collections.Counter(statuses).most_common()
    ended = ", ".join(f"{count:,} {status}" for status, count in counts)
    # The file only records how each fit ended, and z may have been changed since.
    return ended if vectors.is_style else f"{ended} (as recorded; sentspace decode checks z)"


def _imported(vectors: "ss.Vectors", origin: "Origin") -> Facts:
    """Returns the facts about a control vector, an export or an array, none of which has texts."""
    import numpy as np

    lengths = np.linalg.norm(vectors.z.astype(np.float64), axis=1)
    missing = [] if vectors.provenance.names_model else ["--model"]
    if "kind" not in vectors.injection:
        missing.append("--site for a transformer")
    return {
        "kind": origin.format.value,
        "vectors": len(vectors),
        **{name: value or None for name, value in _space(vectors.provenance).items()},
        "model hint": origin.model_hint,
        "width": origin.width,
        "norm": " to ".join(dict.fromkeys(f"{end:.4g}" for end in (lengths.min(), lengths.max()))),
        "chat": "yes" if vectors.chat else None,
        "needs": ", and ".join(missing) or None,
    }


def _lstm(source: "Source") -> Facts:
    from sentspace_jax.models import configs
    from sentspace_jax.storage.tensors import check_shapes, list_tensors, open_tensors

    config, _ = configs.read_lstm_config(source.folder)
    weights = source.folder / configs.WEIGHTS
    tensors = list_tensors(weights)
    check_shapes(weights, tensors, configs.lstm_shapes(config))
    with open_tensors(weights) as file:
        recorded = (file.metadata() or {}).get(configs.FINGERPRINT)
    return {
        "kind": "LSTM",
        "layers": config["layers"],
        "units": config["units"],
        "dim": 2 * config["layers"] * config["units"],
        "vocabulary": config["vocab_size"],
        "weights": _weights(tensors.values()),
        "fingerprint": recorded,
        "preprocessing": _steps(config.get("preprocessing", {}), source.folder / configs.CONFIG),
        "training": _training(config.get("training")),
    }


def _transformer(source: "Source") -> Facts:
    from sentspace_jax.models.transformer.files import list_weights, read_config
    from sentspace_jax.models.transformer.special_tokens import TOKENIZER
    from sentspace_jax.storage.records import read_json

    config, family, sizes = read_config(source)
    tensors = list_weights(source, family).values()
    read_json(source.file(TOKENIZER))  # This refuses a tokenizer that is absent or cut short.
    return {
        "kind": f"transformer ({config.get('model_type')})",
        **_sizes(sizes),
        "weights": _weights(tensors),
    }


def _gguf_model(path: Path) -> Facts:
    from sentspace_jax.models.gguf.header import read_header
    from sentspace_jax.models.gguf.settings import read_architecture

    header = read_header(path)
    sizes = read_architecture(header)
    return {
        "kind": f"GGUF model ({header.architecture})",
        "name": header.metadata.get("general.name"),
        **_sizes(sizes),
        "weights": _weights(header.tensors.values()),
        "tokenizer": header.metadata.get("tokenizer.ggml.model", default="none"),
        "chat template": "yes" if header.metadata.get("tokenizer.chat_template") else "no",
    }


def _sizes(sizes: "Architecture") -> Facts:
    return {
        "blocks": sizes.depth,
        "width": sizes.width,
        "heads": sizes.heads,
        "positions": sizes.positions,
        "vocabulary": sizes.vocab_size,
    }


def _encoder(source: "Source") -> Facts:
    from sentspace_jax.models import configs
    from sentspace_jax.storage.tensors import list_tensors
    from sentspace_jax.text.tokenizer import SentencePieceTokenizer

    folder = source.folder
    steps = "the decoder's"
    config, decoder = configs.read_encoder_config(folder)
    if config.preprocessing is not None:
        SentencePieceTokenizer.from_file(folder / configs.TOKENIZER)
        steps = _steps(config.preprocessing, folder / configs.CONFIG)
    facts: Facts = {
        "kind": "encoder for a frozen model" if config.frozen else "encoder-decoder",
        "layers": config.layers,
        "units": config.units,
        "dim": config.dim,
        "vocabulary": config.vocab_size,
        "weights": _weights(list_tensors(source.file(configs.WEIGHTS)).values()),
        "preprocessing": steps,
        "training": _training(config.training),
    }
    if config.frozen:
        return facts | _space(decoder)
    own = _lstm(source._replace(folder=folder / configs.DECODER))
    return facts | {f"decoder {name}": own[name] for name in ("vocabulary", "weights")}


def _corpus(folder: Path) -> Facts:
    from sentspace_jax.corpus.folder import RECORD, PreparedCorpus
    from sentspace_jax.corpus.settings import PARTS

    corpus = PreparedCorpus.open(folder)
    counts = validated(corpus.record["counts"], dict[str, dict[str, int]], folder / RECORD)
    return {
        "kind": "prepared corpus",
        **{part: _listed(counts.get(part), "documents", "sentences", "tokens") for part in PARTS},
        "vocabulary": corpus.tokenizer().vocab_size,
        "preprocessing": _steps(corpus.record["preprocessing"], folder / RECORD),
    }


def _space(space: "Provenance") -> Facts:
    return {
        "model": space.model,
        "revision": space.revision,
        "fingerprint": space.fingerprint,
        "site": space.injection.get("site"),
        "dim": space.injection.get("dim"),
        "injection": space.injection.get("kind"),
        "projection seed": space.injection.get("projection_seed"),
    }


def _weights(tensors: Iterable["Stored | GgufTensor"]) -> str:
    """Counts the weights of each dtype."""
    counts: collections.Counter[str] = collections.Counter()
    for tensor in tensors:
        counts[tensor.dtype] += math.prod(tensor.shape)
    return ", ".join(f"{count:,} in {dtype}" for dtype, count in counts.most_common()) or "none"


def _steps(config: object, source: Path) -> str:
    """Names the steps of preprocessing that a config switches on."""
    steps = vars(Preprocessing.from_config(config, source))
    return ", ".join(name for name, is_on in steps.items() if is_on) or "none"


def _training(record: object) -> str | None:
    return _listed(record, "step", "total_steps", "sentences", "dev_perplexity")


def _listed(record: Any, *names: str) -> str | None:
    """Lists the named entries of a stored record, or returns None if it has none of them.

    Such a record is only for people to read and is never validated, so it may hold anything.
    """
    found = {name: record.get(name) for name in names} if isinstance(record, Mapping) else {}
    specs: dict[type, str] = {int: ",", float: ",.2f"}
    shown = (
        f"{name.replace('_', ' ')} {value:{specs.get(type(value), '')}}"
        for name, value in found.items()
        if value is not None
    )
    return ", ".join(shown) or None
