"""OpenGait's partition files: who trains, who tests, and which sequences probe."""

import json
from dataclasses import dataclass

from gaitzoo.errors import DatasetError, explain, name_some
from gaitzoo.files import StrPath, read_bounded

_LISTS = ("TRAIN_SET", "TEST_SET", "PROBE_SET", "GALLERY_SET")


@dataclass(frozen=True)
class Partition:
    """Folder names of people, and sequences as ``<person>-<type>-<view>``."""

    train: tuple[str, ...]
    test: tuple[str, ...]
    probes: tuple[str, ...] = ()
    gallery: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: StrPath) -> "Partition":
        """Read a JSON object with TRAIN_SET and TEST_SET, and perhaps PROBE_SET or GALLERY_SET."""
        try:
            fields = json.loads(read_bounded(path, mebibytes=64))
            if not isinstance(fields, dict) or not fields.keys() >= set(_LISTS[:2]):
                raise ValueError("expected a JSON object with TRAIN_SET and TEST_SET")
            partition = cls(*(_names(key, fields.get(key, [])) for key in _LISTS))
            if both := sorted(set(partition.train) & set(partition.test)):
                raise ValueError(f"{name_some(both)} would be both trained and tested on")
            if strays := [key for key in fields if key not in _LISTS and key.upper() in _LISTS]:
                raise ValueError(f"write {strays[0]} as {strays[0].upper()}")
        except (OSError, ValueError, RecursionError) as error:
            raise DatasetError(f"cannot use the partition {path}: {explain(error)}") from error
        return partition

    def to_dict(self) -> dict[str, tuple[str, ...]]:
        """Return the JSON object that ``read`` takes."""
        return dict(zip(_LISTS, (self.train, self.test, self.probes, self.gallery), strict=True))


def _names(key: str, names: object) -> tuple[str, ...]:
    if not isinstance(names, list) or not all(type(name) in (str, int) for name in names):
        raise ValueError(f"{key} must be a list of names")
    return tuple(dict.fromkeys(map(str, names)))
