"""Models and checkpoints: tensors and a JSON description in a safetensors file, checksummed."""

import hashlib
import json
from pathlib import Path
from typing import Any

from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.results.atomic import atomic_file

FORMAT = 2
_KEYS = {"model": "torch_logreg", "checkpoint": "torch_logreg checkpoint"}


def write_tensor_file(
    path: Path, kind: str, tensors: dict[str, Tensor], description: dict[str, Any]
) -> None:
    from safetensors.torch import save

    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    description = {"format": FORMAT, **description}
    description["checksum"] = _checksum(tensors, description)
    with atomic_file(path) as file:
        file.write(save(tensors, {_KEYS[kind]: json.dumps(description)}))


def read_tensor_file(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    from safetensors import SafetensorError, safe_open

    if not path.is_file():
        raise InputError(f"There is no {kind} at {path}.")
    try:
        with safe_open(path, "pt") as file:
            if (text := (file.metadata() or {}).get(_KEYS[kind])) is None:
                raise InputError(f"{path} is a safetensors file, but not a torch_logreg {kind}.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        description = json.loads(text)
        if description["format"] > FORMAT:
            raise InputError(
                f"{path} has format {description['format']}, from a newer torch_logreg. This "
                f"version reads up to format {FORMAT}: upgrade it."
            )
        intact = description.pop("checksum") == _checksum(tensors, description)
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a {kind} file ({error}).") from None
    if not intact:
        raise InputError(f"{path} is damaged: its checksum does not match its contents.")
    return tensors, description


def _checksum(tensors: dict[str, Tensor], description: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()
