from pathlib import Path

import pytest
from ml_collections import ConfigDict

from mvbev.configs import dir
from mvbev.configs.paper import PRESETS
from mvbev.configs.thesis import SMALL_STEPS
from mvbev.errors import InputError
from mvbev.tfds_builders import BUILDERS
from mvbev.training.config import apply_overrides, flatten_config, load_config


def test_wildtrack_has_the_papers_settings():
    config = load_config("configs/dir.py:wildtrack")
    paper = {
        "image_size": [1280, 720],
        "cell": 0.1,
        "zoom": [0.8, 1.2],
        "batch_size": 8,
        "micro_batch_size": 1,
        "steps": 50 * 360 // 8,
        "learning_rate": 1e-3,
        "encoder_rate": 1,
        "max_gradient_norm": 0.5,
        "validation_share": 0,
        "model.channels": 128,
        "model.frozen_stages": 0,
    }
    assert {key: flatten_config(config)[key] for key in paper} == paper


def test_every_method_loads_with_every_dataset():
    assert {*PRESETS, *SMALL_STEPS} <= set(BUILDERS)
    for method, directions in {"dir": "rays", "dir_axis": "axis", "no_dir": "none"}.items():
        for dataset in PRESETS:
            config = load_config(f"{method}:{dataset}")
            assert (config.method, config.dataset) == (method, dataset)
            assert config.model.directions == directions


@pytest.mark.parametrize("size", ["small", "thesis"])
def test_each_aerial_variant_changes_one_setting_of_the_baseline(size):
    baseline = flatten_config(load_config("transtrack:kit_ais", {"size": size}))
    for variant, change in {
        "angle": {"model.angle": "regression"},
        "angle_ce": {"model.angle": "ce"},
        "angle_focal": {"model.angle": "focal"},
        "reid": {"model.reid": True},
        "lstm": {"motion": "lstm"},
        "bilstm": {"motion": "bilstm"},
    }.items():
        method = f"transtrack_{variant}"
        config = load_config(f"configs/{method}.py:kit_ais", {"size": size})
        assert flatten_config(config) == baseline | change | {"method": method}


def test_size_brings_the_thesiss_settings_and_flags_override_them():
    assert load_config("transtrack").size == "small"
    config = flatten_config(load_config("transtrack:kit_ais", {"steps": "7", "size": "thesis"}))
    model = {"resnet": 50, "width": 256, "feed_forward": 1024, "heads": 8, "queries": 500}
    model |= {"encoder_layers": 6, "decoder_layers": 6}
    thesis = {"learning_rate": 2e-4, "encoder_rate": 0.1, "max_gradient_norm": 0.1}
    thesis |= {"batch_size": 4, "validation_share": 0, "rotate": False, "steps": 7}
    assert config == config | thesis | {f"model.{key}": value for key, value in model.items()}


def test_overrides_take_their_keys_type():
    overrides = {"train_cameras": "1,2", "eval_cameras": "3", "zoom": "(1, 1.5)", "cell": "1"}
    config = load_config("dir:terrace", overrides | {"model.channels": "8", "init_from": "007"})
    assert [config[key] for key in overrides] == [[1, 2], [3], [1, 1.5], 1]
    assert load_config("dir:terrace", {"eval_cameras": "", "pretrained": ""}).eval_cameras == []
    assert load_config("multiview", {"move_rig": False}).move_rig is False
    assert (config.model.channels, config.init_from) == (8, "007")


def test_the_dataset_flag_selects_its_preset_unless_one_is_named():
    assert load_config("dir", {"dataset": "wildtrack"}) == load_config("dir:wildtrack")
    assert load_config("dir:terrace", {"dataset": "wildtrack"}).image_size == [360, 288]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("learning_rte", 0.1, "sets learning_rte.*Did you mean learning_rate"),
        ("model", {"chanels": 8}, "Did you mean model.channels"),
        ("crop", 160, "which the multiview family does not read"),
        ("optimizer", print, "holds no code"),
        ("optimizer", 3, "must be text"),
    ],
)
def test_a_key_in_a_config_file_is_used_or_rejected(key, value, message):
    config = dir.get_config()
    config.update({key: value})
    with pytest.raises(InputError, match=message):
        load_config(config)


def test_every_packaged_config_is_valid_and_has_no_user_code():
    paths = [x for x in Path(dir.__file__).parent.glob("*.py") if "def get_config" in x.read_text()]
    assert len(paths) > 10 and not any("code_hashes" in load_config(str(x)) for x in paths)


def test_a_config_holds_only_the_tracker_options_that_were_set():
    config = load_config("dir", {"tracker_options.life_cycle.lost_track_timeout_s": "2"})
    assert config.tracker_options.to_dict() == {"life_cycle": {"lost_track_timeout_s": 2}}


def test_a_stored_config_opens_without_the_removed_tracker_options(caplog):
    settings = load_config("dir").to_dict()
    settings["tracker_options"] = {"association": {"size_gain": 0.5, "weak_score_ratio": 0.5}}
    options = apply_overrides(ConfigDict(settings), {}).tracker_options
    assert options.association.keys() == ["weak_score_ratio"] and "size_gain" in caplog.text


@pytest.mark.parametrize(
    ("method", "family"), [("dir", "multiview"), ("aerial", "aerial"), ("transtrack", "transtrack")]
)
def test_a_version_1_config_gets_its_family(method, family):
    settings = load_config(method).to_dict()
    del settings["family"], settings["tracker"]
    config = apply_overrides(ConfigDict(settings), {})
    assert (config.family, config.tracker) == (family, "paper")


@pytest.mark.parametrize(
    ("spec", "overrides", "message"),
    [
        ("configs/dirr.py", {}, "not a config.* dir, dir_axis, .*multiview, no_dir"),
        ("dir:terace", {}, "must be one of .*terrace"),
        ("dir", {"step": "1"}, "Did you mean steps"),
        ("dir", {"steps": "1.5"}, "steps cannot be '1.5'"),
        ("dir", {"image_size": "96.0,64"}, "image_size cannot be"),
        ("dir", {"zoom": "1 2"}, "zoom cannot be"),
        ("multiview", {"move_rig": "maybe"}, "move_rig cannot be"),
        ("dir", {"family": "other"}, "one of multiview, aerial, transtrack"),
        ("dir", {"tracker_options.life_cycle.lost_track_timeout": "1"}, "mean .*timeout_s"),
        ("dir", {"tracker_options.life_cycle.lost_track_timeout_s": "-1"}, "timeout_s"),
        ("dir", {"optimizer": "lyon"}, "no optimizer is called 'lyon'.*lion"),
        ("dir", {"optimizer": "lion(beta=0.9)"}, "lion got an unexpected keyword argument 'beta'"),
        ("dir", {"optimizer": "lion(b1=exit())"}, "literal values"),
        ("dir", {"optimizer": "os.system(command='true')"}, "literal values"),
        ("dir", {"optimizer": "lion, sgd"}, "must be text such as"),
        ("dir", {"encoder": "resnet34"}, "Did you mean model.encoder"),
        ("transtrack", {"model.lifting": "homography"}, "not a config key"),
        ("dir:wildtrack", {"eval_every": "10"}, "while validation_share is 0"),
        ("dir", {"steps": "0"}, "must be positive"),
        ("dir", {"cell": "nan"}, "must be positive"),
        ("dir", {"image_size": "101,64"}, "multiples of 4"),
        ("dir", {"model.directions": "ray"}, "rays, axis or none"),
        ("dir:kit_ais", {}, "must be one of .*terrace"),
        ("transtrack:terrace", {}, "must be one of kit_ais.* roads"),
        ("transtrack", {"size": "large"}, "thesis or small"),
        ("transtrack", {"heading_weight": "1"}, "no angle head"),
        ("transtrack", {"size": "thesis", "tile": "320"}, "equal to crop"),
        ("transtrack", {"crop": "100"}, "multiple of 32"),
    ],
)
def test_a_bad_config_says_what_is_allowed(spec, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(spec, overrides)
