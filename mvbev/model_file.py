"""A trained model, and its file: safetensors, with the config as JSON in the header."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from mvbev.code_hashes import compute_network_hashes
from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.files import write_atomically
from mvbev.migration import get_version_1_assumptions, migrate_config
from mvbev.registry import Family, get_family

MODEL_FILE = "model.safetensors"
PACKAGED_MODEL_PATH = Path(__file__).parent / "weights" / "aerial.safetensors"
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Model:
    config: dict[str, Any]
    params: dict[str, Any]
    threshold: float
    sampling_rate_hz: float | None = None  # the steps a second that the weights assume
    gsd: float | None = None  # the metres per pixel that an aerial model assumes

    @property
    def family(self) -> Family:
        return get_family(self.config["family"])

    @property
    def is_aerial(self) -> bool:
        return self.family.is_aerial

    def check_user_code(self) -> bool:
        """Returns whether the network has a user's components. Reports those that were edited."""
        hashes = compute_network_hashes(self.config.get("model", {}))
        for kind, value in hashes.items():
            if self.config.get("code_hashes", {}).get(kind, value) != value:
                message = "its code has been edited since these weights were trained."
                report_diagnostic("note", f"{kind} {self.config['model'][kind]}", message)
        return bool(hashes)

    def save(self, path: Path) -> None:
        flat = traverse_util.flatten_dict(self.params, sep="/")
        header = {
            "format_version": FORMAT_VERSION,
            "config": self.config,
            "threshold": self.threshold,
            "assumptions": {"sampling_rate_hz": self.sampling_rate_hz, "gsd": self.gsd},
        }
        arrays = {name: np.ascontiguousarray(value) for name, value in flat.items()}
        metadata = {key: json.dumps(value) for key, value in header.items()}
        write_atomically(path, safetensors.numpy.save(arrays, metadata))

    @classmethod
    def load(cls, path: Path) -> "Model":
        """Opens a model file, a workdir's, or the packaged one, which is called `aerial`."""
        path = PACKAGED_MODEL_PATH if path == Path("aerial") and not path.exists() else path
        path = path / MODEL_FILE if path.is_dir() else path
        if not path.is_file():
            raise InputError(f"{path}: no such model. Check the path, or finish its training.")
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = file.metadata() or {}
            if int(header["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} is from a newer mvbev. Upgrade to open it.")
            config = migrate_config(json.loads(header["config"]))
            threshold, is_aerial = (
                float(header["threshold"]),
                get_family(config["family"]).is_aerial,
            )
            assumptions = json.loads(header.get("assumptions", "null"))
            assumptions = assumptions or get_version_1_assumptions(is_aerial)
            arrays = safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise InputError(
                f"{path} is damaged, or not an mvbev model. Use the {MODEL_FILE} of a finished run."
            ) from None
        flat = {name: array.astype(np.float32) for name, array in arrays.items()}
        return cls(config, traverse_util.unflatten_dict(flat, sep="/"), threshold, **assumptions)


def pack_model(workdir: str) -> None:
    """Makes a run's model the packaged one. Its kernels go to float16, which halves the file."""
    model = Model.load(Path(workdir))
    flat = traverse_util.flatten_dict(model.params)
    compressed = {path: x.astype(np.float16) if x.ndim == 4 else x for path, x in flat.items()}
    params = traverse_util.unflatten_dict(compressed)
    threshold = model.config["threshold"] or model.threshold
    dataclasses.replace(model, params=params, threshold=threshold).save(PACKAGED_MODEL_PATH)
