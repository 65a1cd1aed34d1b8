"""The Arrow files of a folder that `save_to_disk` of the `datasets` library wrote."""

import dataclasses
import os
from pathlib import Path

import msgspec

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.records import read_json, validated
from sentspace_jax.text.reading.columns import list_names
from sentspace_jax.text.reading.source import TextFile

_STATE = "state.json"
_INFO = "dataset_info.json"
_SPLITS = "dataset_dict.json"


class _Shard(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    shards: list[_Shard] = msgspec.field(name="_data_files")


class _Splits(msgspec.Struct):
    splits: list[str]


def is_saved_dataset(source: PathLike) -> bool:
    """Tells whether a path is the folder of a saved `Dataset` or `DatasetDict`."""
    folder = Path(TextFile.of(source))
    if not os.path.isdir(folder):  # noqa: PTH112 (`Path.is_dir` fails on a name that is too long)
        return False
    is_dataset = (folder / _STATE).is_file() and (folder / _INFO).is_file()
    return is_dataset or (folder / _SPLITS).is_file()


def records_of(folder: str) -> list[Path]:
    """Returns the JSON files that describe a saved dataset and its splits."""
    return [path for name in (_STATE, _INFO, _SPLITS) for path in Path(folder).rglob(name)]


def files_of(file: TextFile) -> list[TextFile]:
    """Returns the shards of a saved dataset in their order, or else the file itself.

    Raises:
        InputError: If the dataset has several splits, or lacks a shard.
    """
    folder = Path(file)
    if file.is_standard_input or not is_saved_dataset(file):
        return [file]
    if (folder / _SPLITS).is_file():
        splits = validated(read_json(folder / _SPLITS), _Splits, folder / _SPLITS).splits
        if len(splits) > 1:
            raise InputError(
                f"{file} has the splits {list_names(splits)}: give the folder of one, "
                f"as in {Path(file.path, splits[0])}"
            )
        return [shard for split in splits for shard in files_of(_inside(file, split))]
    state = validated(read_json(folder / _STATE), _State, folder / _STATE)
    return [_inside(file, shard.filename) for shard in state.shards]


def _inside(folder: TextFile, name: str) -> TextFile:
    """Returns an entry of the folder, which a list in that folder has named."""
    is_plain_name = name == Path(name).name and name not in ("", "..")
    if not is_plain_name or not Path(folder, name).exists():
        raise InputError(f"{folder} lacks its part {name!r:.60}: save or fetch the dataset again")
    return dataclasses.replace(folder, path=Path(folder.path, name))
