"""Reading the settings and the weights out of a TorchScript export, without running the code in it."""

import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from speechkit.asr.model.file import Model
from speechkit.errors import SpeechkitError

HEADER = "speechkit.json"

_DTYPES = {"FloatStorage": torch.float32, "DoubleStorage": torch.float64, "LongStorage": torch.int64}
_DTYPES["QInt8Storage"] = torch.int8


def export_header(model: Model) -> dict[str, Any]:
    """The settings and units that travel in every exported file."""
    return model.header() | {"torch": str(torch.__version__)}


def is_export(path: Path) -> bool:
    """Whether the file is TorchScript, ours or not."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.Path]:
    try:
        with zipfile.ZipFile(path) as archive:
            root = next(zipfile.Path(archive).iterdir())
            if not (root / "extra" / HEADER).exists():
                raise SpeechkitError(
                    f"{path} was not exported by speechkit, so it lacks its units and feature settings. "
                    "Convert WeNet's checkpoint with import-wenet"
                )
            yield root
    except (OSError, SpeechkitError):
        raise
    except Exception:  # unpickling damaged bytes can raise nearly anything
        raise SpeechkitError(f"{path} is damaged, or is not an exported model") from None


def read_header(path: Path) -> dict[str, Any]:
    with _opened(path) as root:
        return json.loads((root / "extra" / HEADER).read_bytes())


def read_export(path: Path) -> Model:
    """An ordinary model with the file's weights. Those stored in 8 bits are widened to float32."""
    with _opened(path) as root:
        weights = dict(_tensors(_Unpickler(root).load(), ""))
    return Model.of(read_header(path) | {"weights": weights}, path)


class _Inert:
    """Stands in for every class and function that the file names."""

    state: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def __init__(self, root: zipfile.Path) -> None:
        super().__init__((root / "data.pkl").open("rb"))
        self.root = root

    def find_class(self, module: str, name: str) -> Any:
        known = {"_rebuild_tensor_v2": _tensor, "_rebuild_qtensor": _quantised, **_DTYPES}
        return known.get(name, _Inert)

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, *_ = saved
        return torch.frombuffer(bytearray((self.root / "data" / key).read_bytes()), dtype=dtype)


def _tensor(storage: Tensor, offset: int, size: Any, stride: Any, *_: Any) -> Tensor:
    return storage.as_strided(size, stride, offset)


def _quantised(storage: Tensor, offset: int, size: Any, stride: Any, scheme: Any, *_: Any) -> Tensor:
    scales, zeros = (values.unsqueeze(1) for values in scheme[1:3])
    return _tensor(storage, offset, size, stride).float().sub_(zeros.float()).mul_(scales.float())


def _tensors(module: _Inert, prefix: str) -> Iterator[tuple[str, Tensor]]:
    for name, value in module.state.items():
        if name == "_packed_params":
            pair = zip(("weight", "bias"), value.state[name].state, strict=True)
            yield from ((prefix + part, tensor) for part, tensor in pair if tensor is not None)
        elif isinstance(value, Tensor):
            yield prefix + name, value
        elif isinstance(value, _Inert) and value.state is not None:
            yield from _tensors(value, f"{prefix}{name}.")
