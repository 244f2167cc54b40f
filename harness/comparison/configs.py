"""Finds a model's config.json, on disk or on the Hugging Face Hub. No other file is fetched."""

import json
from importlib import import_module
from pathlib import Path

from harness.spec.errors import InputError, MachineError

_FILE = "config.json"
_ON_DISK = f"name a folder that holds its {_FILE}"


def read_config(name: str) -> tuple[str, str]:
    """The model's title, and its config as JSON."""
    path = Path(name)
    if path.is_dir():
        title, path = path.resolve().name, path / _FILE
    elif path.exists():
        title = path.resolve().parent.name if path.name == _FILE else path.stem
    elif name.startswith(("/", ".", "~")) or name.endswith(("/", ".json")) or name.count("/") > 1:
        raise InputError(f"{name} does not exist: name a model on the Hub, or {_ON_DISK}")
    else:
        title, path = name, _downloaded(name)
    try:
        config = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}): {_ON_DISK}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is not JSON: {_ON_DISK}") from None
    if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
        raise InputError(f'{path} has no "model_type", so it is no transformers config: {_ON_DISK}')
    return title, json.dumps(config)


def _downloaded(name: str) -> Path:
    hub, errors = map(import_module, ("huggingface_hub", "huggingface_hub.errors"))
    try:
        return Path(hub.hf_hub_download(name, _FILE))
    except errors.LocalEntryNotFoundError:
        raise MachineError(
            f"{name} is no folder here, its config is not cached, and the Hub is out of reach or "
            f"refuses it: check the name, the network and HF_HUB_OFFLINE, or {_ON_DISK}"
        ) from None
    except errors.GatedRepoError:
        cause = "is gated: accept its terms on the Hub and run `hf auth login`"
    except errors.EntryNotFoundError:
        cause = f"has no {_FILE} on the Hub: name the model that it was made from"
    except (errors.HfHubHTTPError, errors.HFValidationError):
        cause = "is no folder here, and no model that the Hub shows you: check the name"
    raise InputError(f"{name} {cause}, or {_ON_DISK}")
