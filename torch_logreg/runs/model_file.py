"""The model file: tensors and one JSON description in a safetensors container, with a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.runs.atomic import atomic_file

MODEL_FILE = "model.safetensors"
FORMAT = 1
_KEY = "torch_logreg"


def write_model_file(path: Path, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    from safetensors.torch import save

    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    description = {"format": FORMAT, **description}
    description["checksum"] = _checksum(tensors, description)
    with atomic_file(path) as file:
        file.write(save(tensors, {_KEY: json.dumps(description)}))


def read_model_file(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    from safetensors import SafetensorError, safe_open

    if not path.is_file():
        raise InputError(f"There is no model at {path}.")
    try:
        with safe_open(path, "pt") as file:
            if (text := (file.metadata() or {}).get(_KEY)) is None:
                raise InputError(f"{path} is a safetensors file, but not a torch_logreg model.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        description = json.loads(text)
        if description["format"] > FORMAT:
            raise InputError(
                f"{path} has format {description['format']}, from a newer torch_logreg. This "
                f"version reads up to format {FORMAT}: upgrade it."
            )
        intact = description.pop("checksum") == _checksum(tensors, description)
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a model file ({error}).") from None
    if not intact:
        raise InputError(f"{path} is damaged: its checksum does not match its contents.")
    return tensors, description


def _checksum(tensors: dict[str, Tensor], description: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()
