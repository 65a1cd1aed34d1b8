"""Finds a model's files by its name, whether it is bundled, in a folder, or on Hugging Face."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.models import hub
from sentspace_jax.storage.files import PathLike, expand_home
from sentspace_jax.storage.lfs import refuse_lfs_pointer
from sentspace_jax.storage.records import read_json

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
ADAPTER_CONFIG = "adapter_config.json"
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)


class Source(NamedTuple):
    """The place where a model's files are.

    For a model on the Hugging Face hub, the folder is a snapshot in the hub's cache. It has the
    model's config, and other files are downloaded when they are first asked for.

    Attributes:
        name: The name or path by which the model can be found again.
        folder: The folder that holds its files.
        revision: The commit of a model on the hub, and otherwise None.
        is_settled: Whether that commit was asked for by its hash and has weights in the cache. A
            commit never changes, so the hub is then not asked again for a file that it once lacked.
        fingerprint: The fingerprint that stored vectors record, if the model is loaded for them.
    """

    name: str
    folder: Path
    revision: str | None = None
    is_settled: bool = False
    fingerprint: str | None = None

    def file(self, *names: str, advice: str = "") -> Path:
        """Returns the path of the first of these files that the model has.

        A file that is already in the folder is preferred to one that must be downloaded.

        Raises:
            InputError: If the model has none of them, in which case `advice` ends the message, or
                if a download fails.
        """
        for name in names:
            if (self.folder / name).is_file():
                return refuse_lfs_pointer(self.folder / name)
        if self.revision:
            for name in names:
                try:
                    return hub.download(self.name, self.revision, name)
                except InputError as error:
                    if hub.status_of(error) != 404:
                        raise
        raise InputError(f"{self.name} has no {names[0]}{advice}")

    def optional(self, name: str, *, needs_hub: bool = True) -> Path | None:
        """Returns a file, or None if the model has none. See `hub.has_file` for failed requests."""
        if (self.folder / name).is_file():
            return refuse_lfs_pointer(self.folder / name)
        if self.revision and hub.has_file(
            self.name, self.folder, name, trust_records=self.is_settled, needs_hub=needs_hub
        ):
            return hub.download(self.name, self.revision, name)
        return None

    def read(self, name: str) -> bytes | None:
        """Returns the content of a file, or None if the model has none."""
        path = self.optional(name)
        return None if path is None else path.read_bytes()


def find_source(model: PathLike, fingerprint: str | None = None) -> Source:
    """Finds a bundled model, a folder, or OWNER/NAME[@REVISION] on the hub, in that order.

    Args:
        model: The name or path that the user gave.
        fingerprint: The fingerprint that stored vectors record, which the caller must then check.
            It says which weights are meant, so an adapter beside those weights is not refused.

    Raises:
        InputError: If there is no such model, or if it has a PEFT adapter, which is never applied.
    """
    source = _locate(model)._replace(fingerprint=fingerprint)
    if fingerprint is None or not (source.folder / CONFIG).is_file():
        # Few models have an adapter, so a cached one loads even if the hub cannot be asked.
        adapter = source.optional(ADAPTER_CONFIG, needs_hub=not _has_weights(source.folder))
        if adapter is not None:
            raise _adapter_refusal(source.name, adapter)
    return source


def _locate(model: PathLike) -> Source:
    if not isinstance(model, str | os.PathLike):
        wanted = "a name, a folder, or a LanguageModel of a network and a tokenizer"
        raise InputError(f"model must be {wanted}, not a {type(model).__name__}")
    if model == DEFAULT_MODEL:
        return Source(DEFAULT_MODEL, Path(__file__).parents[1] / "assets" / DEFAULT_MODEL)
    folder = expand_home(model)
    if folder.is_dir():
        inside = sorted(folder.glob("*.gguf"))
        if inside and not (folder / CONFIG).is_file():
            raise InputError(f"{folder} has no {CONFIG}: name a GGUF file itself, as {inside[0]}")
        return Source(str(folder.resolve()), folder)
    found = _HUB_ID.fullmatch(model) if isinstance(model, str) and not folder.exists() else None
    if found is None:
        raise InputError(
            f"model {os.fspath(model)} is neither a folder nor a GGUF file nor a bundled model "
            f"({DEFAULT_MODEL}) nor a Hugging Face id (like openai-community/gpt2)"
        )
    name, revision = found.groups()
    if folder.parent.is_dir() and not revision:  # most likely a mistyped folder
        raise InputError(f"the folder {model} does not exist; for the hub, write {model}@main")
    snapshot = _first_config(name, revision).parent
    commit = snapshot.name  # the cache names each snapshot by its commit
    return Source(name, snapshot, commit, revision == commit and _has_weights(snapshot))


def _first_config(name: str, revision: str | None) -> Path:
    """Downloads a repository's config.json, or its adapter's config if it holds only an adapter."""
    try:
        return hub.download(name, revision, CONFIG)
    except InputError as error:
        if hub.status_of(error) == 404 or hub.is_offline():
            with contextlib.suppress(InputError):
                return hub.download(name, revision, ADAPTER_CONFIG)
        raise


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors"))


def _adapter_refusal(name: str, path: Path) -> InputError:
    """Returns the error for a model with an adapter, which `from_pretrained` would apply."""
    config = read_json(path)
    kind = str(config.get("peft_type") or "PEFT")
    base = config.get("base_model_name_or_path") or "a model that it does not name"
    if (path.parent / CONFIG).is_file():
        found = f"{name} has a {kind} adapter ({ADAPTER_CONFIG}) beside its weights"
        without = "a folder without the adapter's files"
    else:
        found = f"{name} holds only a {kind} adapter ({ADAPTER_CONFIG}) for {base}"
        without = "that base model"
    if "num_virtual_tokens" in config:  # a learned prompt, which changes no weight
        return InputError(f"{found}, which can be neither applied nor merged: load {without}")
    return InputError(
        f"{found}, and adapters are not applied: merge it with "
        f"peft.AutoPeftModelForCausalLM.from_pretrained({name!r}).merge_and_unload()"
        f".save_pretrained('merged'), and save the tokenizer there too; "
        f"or to leave it out, load {without}"
    )
