"""The weights that a run starts from: an earlier model's, pretrained ones, or random ones."""

import operator
from pathlib import Path

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.model_file import Model
from mvbev.models.pretrained import copy_pretrained_weights, load_weights
from mvbev.training.step import SOWN_COLLECTIONS, Params
from mvbev.training.task import Stage


class InitialWeights:
    """Loads `init_from` or `pretrained` in the constructor, so that a wrong name fails early."""

    def __init__(self, config: ConfigDict) -> None:
        self.config = config
        self.model = Model.load(Path(config.init_from).expanduser()) if config.init_from else None
        self.pretrained = (
            load_weights(config.pretrained) if config.pretrained and not self.model else {}
        )

    def create_params(self, stage: Stage) -> Params:
        """Returns the parameters of `stage.objective`."""
        # This runs once, so optimizing it would take longer than it saves.
        init = jax.jit(stage.objective.init, compiler_options={"xla_backend_optimization_level": 0})
        variables = init(jax.random.key(self.config.seed), *stage.examples[0])
        if names := variables.keys() - {"params", *SOWN_COLLECTIONS}:
            raise InputError(
                f"The network has variables in {', '.join(names)}, and only params are trained and "
                "stored. In place of nn.BatchNorm, use nn.GroupNorm or nn.LayerNorm."
            )
        params = variables["params"]
        if not self.model:
            return self._copy_pretrained(params, stage) if self.pretrained else params
        if not stage.name:
            return params | {"network": self._copy_matching(params["network"], self.model.params)}
        # The main network is kept as it is, so it must be the configured one.
        if self.model.config["model"] != self.config.model.to_dict():
            raise self._make_mismatch_error()
        return params

    def _copy_pretrained(self, params: Params, stage: Stage) -> Params:
        copied = copy_pretrained_weights(params, self.pretrained)
        if not stage.name and all(map(operator.is_, *map(jax.tree.leaves, (params, copied)))):
            report_diagnostic(
                "note",
                self.config.pretrained,
                "the network has no ResNet for these weights, so it starts from random ones. Set "
                'config.pretrained = "".',
            )
        return copied

    def _copy_matching(self, params: Params, source_params: Params) -> Params:
        """Copies the parameters that have the same name and shape, and lists the others."""
        target, source = (flatten_dict(tree, sep="/") for tree in (params, source_params))
        shared = {k: x for k, x in source.items() if k in target and x.shape == target[k].shape}
        if not shared:
            raise self._make_mismatch_error()
        for names, outcome in ((target, "start from random values"), (source, "are not used")):
            if unmatched := sorted(names.keys() - shared.keys()):
                modules = dict.fromkeys(name.rpartition("/")[0] or name for name in unmatched)
                report_diagnostic(
                    "note",
                    self.config.init_from,
                    f"{len(shared)} parameters are loaded, and {len(unmatched)} have no match and "
                    f"{outcome}: {', '.join(modules)}.",
                )
        return unflatten_dict(target | shared, sep="/")

    def _make_mismatch_error(self) -> InputError:
        return InputError(
            f"{self.config.init_from} is another network, with the model settings "
            f"{self.model and self.model.config.get('model')}. Use those, or another "
            "--config.init_from."
        )
