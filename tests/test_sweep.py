import csv
import json
import logging
import os
import pickle
import re
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from mvbev.diagnostics import logger
from mvbev.model_file import Model
from mvbev.sweep import main
from mvbev.sweeps import launch, plan
from tests import tiny

# A mock of mvbev.main: it scores 10 + 2 x seed, and fails once if its threshold is 0.9.
FAKE_MAIN_PROGRAM = """
import json, pathlib, sys
flags = dict(flag.split("=", 1) for flag in sys.argv[1:])
out = pathlib.Path(flags.get("--out", flags["--workdir"] + "/eval"))
is_retry = out.exists()
out.mkdir(exist_ok=True)
print("ran")
assert "--config.steps" not in flags, "holds another run"
assert is_retry or flags.get("--config.threshold") != "0.9"
scores = {"moda": 10 + 2 * int(flags["--config.seed"]), "mota": None, "idf1": 0}
(out / "metrics.json").write_text(json.dumps({"overall": scores}))
"""


@pytest.fixture
def run_sweep(tmp_path):
    def run(runs, *flags):
        (tmp_path / "sweep.py").write_text(f"def get_sweep():\n    yield from {runs!r}")
        main([f"--sweep={tmp_path / 'sweep.py'}", f"--workdir={tmp_path / 'runs'}", *flags])

    return run


@pytest.fixture
def fake_runs(monkeypatch):
    command = property(lambda job: [sys.executable, "-c", FAKE_MAIN_PROGRAM, *job.flags])
    monkeypatch.setattr(plan.Job, "command", command)
    monkeypatch.setattr(launch, "DEVICE_QUERY_PROGRAM", "print('gpu', 2)")
    monkeypatch.setattr(launch.LocalLauncher, "poll_interval_s", 0.01)


def read_results(tmp_path):
    return list(csv.DictReader((tmp_path / "runs/results.csv").read_text().splitlines()))


def count_runs(tmp_path):
    return {
        path.parents[1].name: path.read_text().count("ran\n")
        for path in tmp_path.glob("runs/*/seed0/log.txt")
    }


def test_a_failure_stops_only_its_dependants_and_a_rerun_finishes_them(
    run_sweep, fake_runs, tmp_path, capsys
):
    runs = [
        {"name": "bad", "config": "dir", "threshold": 0.9},
        {"name": "child", "config": "dir", "start_from": "bad"},
        {"name": "good", "config": "dir", "published": {"moda": 89.3}},
        {"name": "rig", "evaluate": "good", "eval_cameras": (1, 2)},
    ]
    with pytest.raises(
        SystemExit, match=r"unfinished: bad \(seed 0\), child \(seed 0\), bad \(seed 1"
    ):
        run_sweep(runs, "--seeds=0,1")
    assert count_runs(tmp_path) == {"bad": 1, "good": 1, "rig": 1}
    assert "11.0 ± 1.4 (89.3)" in capsys.readouterr().out

    run_sweep(runs, "--seeds=0,1")
    assert count_runs(tmp_path) == {"bad": 2, "child": 1, "good": 1, "rig": 1}
    assert capsys.readouterr().out == (tmp_path / "runs/results.md").read_text()
    good = read_results(tmp_path)[2]
    assert [good[key] for key in ("seeds", "moda", "moda_published", "mota")] == [
        "2",
        "11.0",
        "89.3",
        "",
    ]
    assert (tmp_path / "runs/results.png").read_bytes().startswith(b"\x89PNG")

    runs[2]["steps"] = 7  # mvbev.main rejects a workdir that has other training settings
    with pytest.raises(SystemExit, match=r"unfinished: good \(seed 0\), rig \(seed 0\)"):
        run_sweep(runs)
    assert count_runs(tmp_path) == {"bad": 2, "child": 1, "good": 2, "rig": 1}
    assert not any(row["moda"] for row in read_results(tmp_path)[2:])

    del runs[2]["steps"]
    runs[3]["eval_cameras"] = (3, 4)
    run_sweep(runs)
    assert count_runs(tmp_path) == {"bad": 2, "child": 1, "good": 2, "rig": 2}


@pytest.mark.parametrize(("method", "key"), [("dir", "tracker"), ("aerial", "roof_probability")])
def test_a_job_that_version_1_finished_is_not_run_again(
    run_sweep, fake_runs, tmp_path, method, key
):
    runs = [{"name": "a", "config": method}, {"name": "b", "evaluate": "a", "threshold": 0.5}]
    run_sweep(runs)
    source = []
    for name in "ab":
        path = tmp_path / f"runs/{name}/seed0/finished.json"
        config = json.loads(path.read_text())[1]
        del config["family"], config[key]
        path.write_text(source := json.dumps([source, config]))
    run_sweep(runs)
    assert count_runs(tmp_path) == {"a": 1, "b": 1}


def test_a_restart_waits_for_the_process_that_a_killed_sweep_left(run_sweep, fake_runs, tmp_path):
    directory = tmp_path / "runs/b/seed0"
    directory.mkdir(parents=True)
    command = ["sh", "-c", f"read line < {tmp_path}/pipe; echo orphan exits"]
    os.mkfifo(tmp_path / "pipe")
    orphan = launch.start_process(SimpleNamespace(log=directory / "log.txt", command=command), {})
    runs = [{"name": name, "config": "dir"} for name in "ab"]

    class ReleaseOrphan(logging.Handler):
        def emit(self, record):
            if "b (seed 0) is still running" in record.getMessage():
                early_runs.append(count_runs(tmp_path))
                threading.Timer(0.3, (tmp_path / "pipe").write_text, ["\n"]).start()

    early_runs = []
    logger.addHandler(handler := ReleaseOrphan())
    try:
        run_sweep(runs)
    finally:
        logger.removeHandler(handler)
        orphan.kill()
        orphan.wait()
    assert early_runs == [{"b": 0}] and count_runs(tmp_path) == {"a": 1, "b": 1}
    assert (directory / "log.txt").read_text() == "orphan exits\nran\n"


def test_an_evaluation_on_another_dataset_has_only_its_own_data(run_sweep, tmp_path, capsys):
    (tmp_path / "other").mkdir()
    runs = [
        {"name": "a", "config": "dir:wildtrack_twin"},
        {"name": "b", "evaluate": "a", "eval_dataset": "terrace", "data": str(tmp_path / "other")},
        {"name": "c", "evaluate": "a", "eval_dataset": "demo"},
    ]
    run_sweep(runs, f"--data={tmp_path}", "--dry_run")
    commands = capsys.readouterr().out.splitlines()[1::2]
    assert [re.findall(r"--data=(\S+)", command) for command in commands] == [
        [str(tmp_path)],
        [str(tmp_path / "other")],
        [],
    ]


def test_tracker_options_can_be_swept_without_training(run_sweep, capsys):
    options = {"tracker_options": {"life_cycle": {"lost_track_timeout_s": 9}}}
    run_sweep(
        [{"name": "a", "config": "dir"}, {"name": "b", "evaluate": "a", **options}], "--dry_run"
    )
    last_command = capsys.readouterr().out.splitlines()[-1]
    assert "--mode=eval" in last_command
    assert last_command.endswith("--config.tracker_options.life_cycle.lost_track_timeout_s=9")


def test_each_run_has_an_accelerator_to_itself(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    monkeypatch.setattr(launch, "DEVICE_QUERY_PROGRAM", "print('gpu', 2)")
    environments = []
    monkeypatch.setattr(launch, "start_process", lambda job, device: environments.append(device))
    launcher = launch.LocalLauncher()
    assert [launcher.start(job) for job in "abc"] == [True, True, False]
    assert environments == [{"CUDA_VISIBLE_DEVICES": "5"}, {"CUDA_VISIBLE_DEVICES": "3"}]
    assert launch.make_device_environments("cpu", 8) == [{}]


@pytest.mark.parametrize(
    ("name", "jobs", "expected"),
    [
        ("paper_table_1", 3, "--config=dir_axis:wildtrack"),
        ("paper_table_2:wildtrack_twin", 12, "--config.eval_cameras=1,3,5,7"),
        ("thesis_table_5_1", 7, "--config.size=thesis"),
    ],
)
def test_a_dry_run_lists_the_jobs_and_writes_nothing(tmp_path, capsys, name, jobs, expected):
    main([f"--sweep={name}", f"--workdir={tmp_path / 'runs'}", "--dry_run", "--config.steps=5"])
    output = capsys.readouterr().out
    assert output.count("-m mvbev.main") == output.count("--config.steps=5") == jobs
    assert expected in output and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"name": "../b", "config": "dir"}, "a name of letters"),
        ({"name": "=1+1", "config": "dir"}, "a name of letters"),
        ({"name": "a", "config": "dir"}, "a name of its own"),
        ({"name": "b"}, "either config or evaluate"),
        ({"name": "b", "config": "dir", "stpes": 1}, "Did you mean steps"),
        ({"name": "b", "config": "dir", "start_from": "c"}, "b needs c"),
        ({"name": "b", "evaluate": "a", "steps": 1}, "cannot set steps"),
    ],
)
def test_an_error_in_any_run_stops_the_sweep_before_it_starts(run_sweep, tmp_path, second, message):
    with pytest.raises(SystemExit, match=rf"sweep\.py: .*{message}"):
        run_sweep([{"name": "a", "config": "dir"}, second])
    assert not (tmp_path / "runs").exists()


@pytest.mark.long
def test_real_runs_start_from_and_evaluate_each_others_weights(run_sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    runs = [
        {"name": "a", "config": tiny.__file__},
        {"name": "b", "config": tiny.__file__, "start_from": "a", "learning_rate": 1e-12},
        {"name": "c", "evaluate": "a", "threshold": 0.01},
    ]
    run_sweep(runs, f"--data={tmp_path}")
    a, b = (
        Model.load(tmp_path / f"runs/{name}/seed0").params["heatmap"]["Conv_1"] for name in "ab"
    )
    assert b["kernel"] == pytest.approx(a["kernel"], abs=1e-7) and b["bias"] != pytest.approx(-2.19)
    a_scores, c_scores = (
        json.loads((tmp_path / f"runs/{name}/seed0/eval/metrics.json").read_text())["overall"]
        for name in "ac"
    )
    assert c_scores["detection_fp"] > a_scores["detection_fp"]


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("720", 720),
        ("5:30", 6),
        ("2:00:00", 120),
        ("1-12", 2160),
        ("0-1:30", 90),
        ("1-0:1:1", 1442),
    ],
)
def test_slurm_time_formats(text, minutes):
    assert launch.parse_time_limit(text) == minutes


def test_slurm_options_reach_srun_and_submitit(run_sweep, tmp_path, monkeypatch):
    scripts = {"squeue": "", "srun": "", "sbatch": f'cp "$1" {tmp_path}/job.sh; echo job 7'}
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(launch.SlurmLauncher, "poll_interval_s", 0)
    with pytest.raises(SystemExit, match="unfinished"):
        run_sweep([{"name": "a", "config": "dir"}], "--slurm", "cpus-per-task=8", "time=2:00:00")
    script = (tmp_path / "job.sh").read_text()
    (srun_line,) = (line for line in script.splitlines() if line.startswith("srun"))
    assert "--cpus-per-task=8" in srun_line and "#SBATCH --time=120\n" in script
    (submission,) = tmp_path.glob("runs/a/seed0/slurm/*_submitted.pkl")
    assert pickle.loads(submission.read_bytes())._timeout_min == 120
