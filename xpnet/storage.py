"""Records in safetensors files: written atomically, and read with suspicion."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy

from .checkpoint import Checkpoint
from .records import Record, check_version, from_record, to_record


def write(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> None:
    version, description, arrays = to_record(checkpoint)
    text = json.dumps(description)
    metadata = {"xpnet_format": str(version), "network": text, "sha256": _checksum(text, arrays)}
    try:
        _replace(Path(path), safetensors.numpy.save(arrays, metadata))
    except OSError as error:  # name the user's file, not the temporary one
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def read(path: str | os.PathLike[str]) -> Checkpoint:
    """Return the file's checkpoint, on the CPU."""
    try:
        return from_record(_read_record(Path(path)))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from error


def _read_record(path: Path) -> Record:
    _check_regular(path)
    path.open("rb").close()  # safetensors calls every failure to open "No such file"
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if not metadata.get("xpnet_format", "").isdecimal():
                raise ValueError("it is a safetensors file, but xpnet did not write it")
            check_version(version := int(metadata["xpnet_format"]))
            if any(file.get_slice(name).get_dtype() not in ("F32", "F64") for name in names):
                raise ValueError("it was altered or damaged: an array is not float32 or float64")
            arrays = {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is cut short, damaged or not a safetensors file ({error})") from error
    text = metadata.get("network", "")
    if version < 1 or metadata.get("sha256") != _checksum(text, arrays):
        raise ValueError("it was altered or damaged: its checksum does not match")
    return Record(version, json.loads(text), arrays)


def _checksum(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(name.encode())
        digest.update(array.data)
    return digest.hexdigest()


def _replace(path: Path, content: bytes) -> None:
    """Put `content` at `path`, which at every moment holds all of the old file or of the new."""
    _check_regular(path)
    target = path.resolve()
    temporary = target.with_name(f".xpnet-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _check_regular(path: Path) -> None:
    """A pipe would block a reader, and a device would be replaced by a writer."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder, a pipe or a device, not a file")
