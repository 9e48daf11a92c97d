"""PyTorch weights, copied into Flax parameters: timm's ResNets, and DETRs from `transformers`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy
from flax import traverse_util

from mvbev.errors import InputError

Weights = Mapping[str, np.ndarray]

WEIGHTS_FILE = "model.safetensors"
REVISIONS = {
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet34.tv_in1k": "1b7b21cca82ff974d341713f777bf740c2db38c4",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
}
PUBLISHERS = ("timm", "facebook", "SenseTime")  # of ResNets and DETRs: these need no @REVISION
TORCH_LEAF_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
# Normalizes the parameter names that different `transformers` versions have saved.
CHECKPOINT_NAME_RULES = {
    r"^model\.(backbone\.(conv_encoder\.)?model\.)?": "",
    r"\.o_proj": ".out_proj",
    r"\.mlp\.": ".",
    r"^decoder\.(?=(bbox|class)_embed)": "",
}
RESNET_NAME_RULES = {r"^(.*\.)?(stem|stages)\.": ""}
DETR_NAME_RULES = {r"^detr\.queries": "query_position_embeddings.weight", r"^detr\.": ""}
# Maps TransTrack's names to Deformable DETR's, whose decoder initializes each of TransTrack's.
DEFORMABLE_NAME_RULES = {
    r"^network\.backbone\.(?=input_proj)": "",
    r"^network\.encoder\.level_embed": "level_embed",
    r"^network\.(?=encoder\.layers)": "",
    r"^network\.object_queries\.embedding": "query_position_embeddings.weight",
    r"^network\.object_queries\.(?=reference_points)": "",
    r"^network\.(detection|tracking|identity\.decoder)\.(?=layers)": "decoder.",
    r"^network\.(detection|tracking)\.": "",
}


def copy_pretrained_weights(params: Mapping[str, Any], weights: Weights) -> dict[str, Any]:
    """Returns `params`, with `weights` copied into the `stem`, `stages` and `detr` modules.

    A Deformable DETR's `weights` are also copied into all modules that TransTrack shares with it.
    """
    weights = {
        _apply_name_rules(name, CHECKPOINT_NAME_RULES): value for name, value in weights.items()
    }
    is_deformable = "level_embed" in weights
    rules = RESNET_NAME_RULES | (DEFORMABLE_NAME_RULES if is_deformable else DETR_NAME_RULES)
    flat_params, used_names = traverse_util.flatten_dict(params), set()
    for path, initial in flat_params.items():
        flax_name = re.sub(
            r"_(?=\d)", ".", ".".join([*path[:-1], TORCH_LEAF_NAMES.get(path[-1], path[-1])])
        )
        name = _apply_name_rules(flax_name, rules)
        if name == flax_name:
            continue
        # Without box refinement, all layers share their heads.
        value = weights.get(
            name, weights.get(re.sub(r"_embed\.\d+", "_embed.0", name), np.zeros(0))
        )
        if path[-1] == "kernel":
            value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
        if name.startswith("class_embed") and value.shape != initial.shape:
            continue  # trained on other classes
        if (
            is_deformable
            and name.startswith("query_position")
            and value.shape[1:] == initial.shape[1:]
        ):
            value = np.concatenate([value, initial[len(value) :]])[: len(initial)]
        if value.shape != initial.shape:
            raise InputError(
                f"In the pretrained weights, {name} is missing or has another shape. Set "
                "--config.pretrained to this model's ResNet in timm's format "
                "(timm/resnetDEPTH.tv_in1k) or, at the thesis's size,"
                " to a one-stage Deformable DETR with a timm backbone."
            )
        flat_params[path] = value.astype(initial.dtype)
        used_names.add(name)
    # A deeper ResNet's first blocks have the same names and shapes as a shallower one's.
    used_stages = {name.partition(".")[0] for name in used_names if re.match(r"layer\d", name)}
    for name in sorted(weights.keys() - used_names):
        if name.partition(".")[0] in used_stages and name.endswith("conv1.weight"):
            raise InputError(
                f"The pretrained weights have {name}, so they are for a deeper ResNet than this "
                "model's. Set --config.model.encoder to theirs, such as resnet34."
            )
    return traverse_util.unflatten_dict(flat_params)


def _apply_name_rules(name: str, rules: Mapping[str, str]) -> str:
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def load_weights(source: str) -> dict[str, np.ndarray]:
    """Loads `source`: a safetensors file, a directory with one, or a Hugging Face repository."""
    path = Path(source).expanduser()
    path = path if path.exists() else _download_weights(source)
    path = path / WEIGHTS_FILE if path.is_dir() else path
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read the weights {path}: {error}. Pass a complete .safetensors file."
        ) from None


def _download_weights(source: str) -> Path:
    """Downloads from `PUBLISHERS`, or with an explicit @REVISION.

    A relative path can match OWNER/NAME, and a mistyped path must not be sent to the hub.
    """
    match = re.fullmatch(r"((\w[\w.-]*)/\w[\w.-]*)(?:@([\w.-]+))?", source)
    if not match or source.endswith(".safetensors") or not (match[3] or match[2] in PUBLISHERS):
        raise InputError(
            f"{source}: no such weights file or directory. Check the path, or name a Hugging Face "
            "repository as OWNER/NAME@REVISION."
        )
    repository, revision = match[1], match[3] or REVISIONS.get(match[1], "main")
    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE, revision=revision))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise InputError(
            f"Cannot download the weights {source} ({type(error).__name__}). Check the name and "
            f"the network, or fetch https://huggingface.co/{repository}/resolve/{revision}/"
            f"{WEIGHTS_FILE} elsewhere and pass that file as --config.pretrained or --detector."
        ) from None
