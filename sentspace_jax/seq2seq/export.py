"""Writes an encoder's folder in such a way that it still loads if the process is killed.

An encoder's files hold checksums of each other, so they must all change at once. They are first
written to a staging folder, and one rename then marks that folder as complete. While the renamed
folder exists, loading reads from it, and its files are copied into place.
"""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import msgspec
from flax.traverse_util import flatten_dict

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.models.configs import (
    CONFIG,
    DECODER,
    ENCODER_VERSION,
    STAGED_EXPORT,
    TOKENIZER,
    WEIGHTS,
    EncoderConfig,
    read_encoder_config,
)
from sentspace_jax.models.folder import save_model
from sentspace_jax.seq2seq.folder import own_decoder, read_encoder
from sentspace_jax.seq2seq.networks import Trained
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import MODEL_FILES, atomic_write
from sentspace_jax.storage.model_paths import name_to_store
from sentspace_jax.storage.provenance import ENCODER
from sentspace_jax.storage.records import NewerFormatError, read_json, write_record
from sentspace_jax.storage.tensors import fingerprint, write_tensors
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.tokenizer import SentencePieceTokenizer
from sentspace_jax.training.run_folder import Notes

_UNFINISHED = f"{STAGED_EXPORT}.partial"


@dataclasses.dataclass(frozen=True)
class EncoderExport:
    """The `ExportFormat` through which the trainer writes and checks an encoder's folder.

    Attributes:
        frozen: The space that the encoder is trained for, or None if it has its own decoder.
        parallel: Whether the sources come from a file of their own, and so have their own
            tokenizer.
    """

    frozen: SentenceSpace | None
    parallel: bool

    @property
    def files(self) -> Sequence[str]:
        files = [] if self.frozen else [f"{DECODER}/{name}" for name in MODEL_FILES]
        if self.parallel:
            files.append(TOKENIZER)
        return [*files, WEIGHTS, CONFIG]

    @property
    def options(self) -> Mapping[str, Any]:
        return {}

    def check(self, folder: Path) -> bool:
        self._publish(folder)
        try:
            stored = read_encoder(folder)
            if not stored.config.frozen:
                stored.decoder.check(own_decoder(folder).provenance, ENCODER)
        except NewerFormatError:
            raise
        except (InputError, FileNotFoundError):
            return False
        return True

    def update_config(self, folder: Path, notes: Notes) -> None:
        config, _ = read_encoder_config(folder)
        config.training = notes
        config.decoder = config.decoder | {"model": self._decoder_name(folder)}
        content = msgspec.to_builtins(config)
        if read_json(folder / CONFIG) != {"format_version": ENCODER_VERSION, **content}:
            write_record(folder / CONFIG, content, ENCODER_VERSION)

    def write(
        self,
        folder: Path,
        trained: Trained,
        tokenizers: Mapping[str, SentencePieceTokenizer],
        preprocessing: Preprocessing,
        notes: Notes,
    ) -> None:
        """Exports an encoder, and replaces any earlier export of the same run.

        Args:
            folder: The run's output folder.
            trained: An encoder that emits z itself and not its preconditioned coordinates, with its
                decoder unless that is frozen.
            tokenizers: The tokenizer of the "source" if the text is parallel, and of the "target"
                unless the decoder is frozen.
            preprocessing: What is done to a text before those tokenizers read it.
            notes: The record of the run.
        """
        self._publish(folder)
        staging = folder / _UNFINISHED
        staging.mkdir()
        if trained.decoder is not None:
            save_model(
                staging / DECODER,
                trained.decoder,
                tokenizers["target"],
                preprocessing=preprocessing,
            )
        tensors: PyTree = flatten_dict(jax.device_get(trained.encoder), sep=".")
        write_tensors(staging / WEIGHTS, tensors)
        tokenizer = tokenizers["source"].serialized if self.parallel else b""
        if self.parallel:
            with atomic_write(staging / TOKENIZER) as file:
                file.write(tokenizer)
        decoder = (self.frozen or own_decoder(staging)).provenance
        config = EncoderConfig(
            architecture="seq2seq",
            vocab_size=trained.layout.vocab_size,
            units=trained.layout.units,
            layers=trained.layout.layers,
            dim=trained.layout.dim,
            checksum=fingerprint(tensors, tokenizer),
            preprocessing=preprocessing if self.parallel else None,
            frozen=self.frozen is not None,
            decoder=decoder._replace(model=self._decoder_name(folder))._asdict(),
            training=notes,
        )
        write_record(staging / CONFIG, msgspec.to_builtins(config), ENCODER_VERSION)
        staging.rename(folder / STAGED_EXPORT)
        self._publish(folder)

    def _decoder_name(self, folder: Path) -> str:
        if self.frozen is None:
            return f"./{DECODER}"
        return name_to_store(self.frozen.model.name, self.frozen.model.fingerprint, folder)

    def _publish(self, folder: Path) -> None:
        """Copies a staged export into place, if there is one, and clears the staging away."""
        staged = folder / STAGED_EXPORT
        unfinished = folder / _UNFINISHED
        shutil.rmtree(unfinished, ignore_errors=True)
        if not staged.is_dir():
            return
        for name in self.files:
            (folder / name).parent.mkdir(exist_ok=True)
            with (staged / name).open("rb") as source, atomic_write(folder / name) as target:
                shutil.copyfileobj(source, target)
        # Removing it under its own name could leave half an export for loading to prefer.
        shutil.rmtree(staged.rename(unfinished))
