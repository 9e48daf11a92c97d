"""An edit to a user's layer makes another run."""

import jax
import pytest

from mvbev.components import COMPONENTS, get_component, register_component
from mvbev.errors import InputError
from mvbev.model_file import Model
from mvbev.training.config import apply_overrides, load_config
from mvbev.training.workdir import claim_workdir, validate_workdir_config

SOURCE = '''
from flax import linen as nn
from mvbev import api
from mvbev.configs import dir

GAIN = 2

def activate(x):
    return nn.relu(GAIN * x)

class Layer(nn.Module):
    width: int = 8

    @nn.compact
    def __call__(self, volumes, is_visible):
        """Fuses the views."""
        return activate(nn.Dense(self.width)(volumes)).max(0)

api.register_fusion("my-layer", Layer)

def get_config():
    config = dir.get_config()
    config.model.fusion = "my-layer"
    return config  # last line
'''


@pytest.fixture
def load_edited(tmp_path, monkeypatch):
    """Starts a run of `SOURCE` in `tmp_path`. Returns a function that edits and loads it."""
    monkeypatch.setitem(COMPONENTS["fusion"], "my-layer", None)

    def load(old="", new=""):
        assert old in SOURCE
        (tmp_path / "idea.py").write_text(SOURCE.replace(old, new))
        return load_config(str(tmp_path / "idea.py"))

    with claim_workdir(tmp_path, load(), None, "data") as write_run:
        write_run()
    return load


@pytest.mark.parametrize(
    "edit", [("max(0)", "mean(0)"), ("relu", "tanh"), ("GAIN = 2", "GAIN = 3"), ("= 8", "= 9")]
)
def test_an_edit_is_rejected_unless_its_hash_is_accepted(load_edited, tmp_path, caplog, edit):
    original, edited = load_edited(), load_edited(*edit)
    with pytest.raises(InputError, match="the code of its fusion has been edited") as error:
        validate_workdir_config(tmp_path, edited, "data")
    assert f"--config.code_hashes.fusion={original.code_hashes.fusion}" in str(error.value)
    accepted = apply_overrides(edited, {"code_hashes.fusion": original.code_hashes.fusion})
    validate_workdir_config(tmp_path, accepted, "data")
    assert Model(original.to_dict(), {}, 0.5).check_user_code() and "edited" in caplog.text


@pytest.mark.parametrize(
    "edit",
    [
        ("Fuses the", "Merges all"),
        (".max(0)", ".max(  0  )  # over views"),
        ("GAIN = 2", "\n\nGAIN = 2\nUNUSED = 1"),
        ("return config  # last line", "config.threshold = 0.3\n    return config"),
    ],
)
def test_comments_formatting_and_other_code_do_not_count(load_edited, edit):
    assert load_edited(*edit).code_hashes == load_edited().code_hashes


def test_registering_a_name_again_replaces_compiled_code(monkeypatch):
    monkeypatch.setitem(COMPONENTS, "fusion", {})
    fuse = jax.jit(lambda x: get_component("fusion", "idea")(x))
    for gain in (2, 3):
        register_component("fusion", "idea", lambda x, gain=gain: gain * x)
        assert fuse(1) == gain
