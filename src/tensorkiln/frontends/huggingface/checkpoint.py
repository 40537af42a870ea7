"""A folder's weights, from one safetensors file or from shards."""

from __future__ import annotations

from pathlib import Path

from tensorkiln.errors import ModelError
from tensorkiln.formats.safetensors import Entry, read_safetensors
from tensorkiln.frontends.huggingface.config import read_json
from tensorkiln.ir import Array, format_shape

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
PICKLES = "*.bin", "*.pt", "*.pth", "*.ckpt"


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self._entries: dict[str, Entry] = {}
        for name in _shards(folder):
            try:
                entries = read_safetensors(folder / name)
            except FileNotFoundError:
                raise ModelError(f"the shard {name}, which {INDEX} lists, is missing") from None
            except OSError as error:
                raise ModelError(f"cannot read {name}: {error.strerror}") from None
            except ValueError as error:
                raise ModelError(
                    f"{name} is truncated or damaged: {error}. Download it again"
                ) from None
            if twice := entries.keys() & self._entries.keys():
                raise ModelError(f"the tensor '{min(twice)}' is in {name} and in another shard")
            self._entries |= entries
        # Old checkpoints store the rotary frequencies, which follow from the config.
        self._unread = {name for name in self._entries if not name.endswith(".inv_freq")}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def tensor(self, name: str, shape: tuple[int, ...]) -> Array:
        """Returns a view of a tensor, which the config says is of `shape`."""
        if name not in self._entries:
            raise ModelError(f"the tensor '{name}' is missing from the weights")
        dtype, array = self._entries[name]
        if array is None:
            raise ModelError(
                f"the tensor '{name}' holds {dtype}; convert the model's unquantized weights"
            )
        if array.shape != shape:
            raise ModelError(
                f"the tensor '{name}' has shape {format_shape(array.shape)}, but config.json "
                f"implies {format_shape(shape)}"
            )
        self._unread.discard(name)
        return array

    def refuse_unread(self) -> None:
        if self._unread:
            more = f", nor {len(self._unread) - 1} more" * (len(self._unread) > 1)
            raise ModelError(
                f"the model that config.json describes does not use the tensor "
                f"'{min(self._unread)}'{more}, so it is not the one that was saved"
            )


def _shards(folder: Path) -> list[str]:
    if (folder / SINGLE).is_file():
        return [SINGLE]
    if (folder / INDEX).is_file():
        places = read_json(folder / INDEX).get("weight_map")
        names = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
        if not names or any(Path(name).name != name for name in names):
            raise ModelError(f"the weight_map of {INDEX} must name files in the same folder")
        return names
    if pickles := sorted(file.name for pattern in PICKLES for file in folder.glob(pattern)):
        raise ModelError(
            f"{pickles[0]} is a pickle, which can run code, so it is never loaded, and there is "
            f"no {SINGLE}. Load the model in transformers, and call save_pretrained"
        )
    raise ModelError(f"the weights are missing: there is no {SINGLE} or {INDEX}")
