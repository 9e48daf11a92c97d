"""Where jobs run: one on each local accelerator, or on Slurm."""

import contextlib
import fcntl
import functools
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping

import submitit

from mvbev.diagnostics import logger
from mvbev.errors import InputError
from mvbev.sweeps.plan import Job

# It runs in a subprocess, because JAX does not release the devices that it has opened.
DEVICE_QUERY_PROGRAM = "import jax; print(jax.default_backend(), jax.local_device_count())"
MAX_REQUEUES = 1000


def start_process(job: Job, environment: Mapping[str, str]) -> subprocess.Popen:
    """The process inherits a lock on its log, so that lock is held exactly until it exits."""
    with job.log.open("a") as log:
        with contextlib.suppress(OSError):  # a cluster's file system may have no locks
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return subprocess.Popen(
            job.command, stdout=log, stderr=log, env={**os.environ, **environment}
        )


def make_device_environments(backend: str, count: int) -> list[dict[str, str]]:
    """Returns, for each accelerator, the environment variables that hide the others."""
    if backend == "gpu":
        visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible_devices.split(",")[:count] if visible_devices else map(str, range(count))
        return [{"CUDA_VISIBLE_DEVICES": name} for name in names]
    if backend == "tpu":
        single_chip = {"TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1", "TPU_PROCESS_BOUNDS": "1,1,1"}
        return [single_chip | {"TPU_VISIBLE_CHIPS": str(chip)} for chip in range(count)]
    return [{}]  # one run already uses every core


class LocalLauncher:
    poll_interval_s = 0.2

    def __init__(self) -> None:
        self._processes: list[tuple[Job, subprocess.Popen, dict[str, str]]] = []

    @functools.cached_property
    def _free_devices(self) -> list[dict[str, str]]:
        output = subprocess.check_output([sys.executable, "-c", DEVICE_QUERY_PROGRAM], text=True)
        backend, count = output.split()[-2:]
        return make_device_environments(backend, int(count))

    def wait_for_orphans(self, jobs: Iterable[Job]) -> None:
        """Waits for the processes of a killed sweep, which hold their workdirs and devices."""
        for job in filter(lambda job: job.log.exists(), jobs):
            with job.log.open("a") as log:
                try:
                    fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    logger.info("%s is still running from an earlier command. Waiting.", job)
                    fcntl.flock(log, fcntl.LOCK_EX)

    def start(self, job: Job) -> bool:
        """Returns False if no device is free."""
        if not self._free_devices:
            return False
        device = self._free_devices.pop(0)
        self._processes.append((job, start_process(job, device), device))
        return True

    def list_running_jobs(self) -> set[str]:
        for job, process, device in [
            entry for entry in self._processes if entry[1].poll() is not None
        ]:
            self._processes.remove((job, process, device))
            self._free_devices.append(device)
            if process.returncode == 0:
                job.mark_finished()
        return {str(job) for job, _, _ in self._processes}

    def close(self) -> None:
        """Each run saves a checkpoint as it stops."""
        for _, process, _ in self._processes:
            process.terminate()
        for _, process, _ in self._processes:
            process.wait()


def parse_time_limit(text: str) -> int:
    """Converts any of sbatch's `--time` formats to minutes, rounded up as Slurm does."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)
    if not match or not re.search("[1-9]", text):
        raise InputError(
            f"--slurm time={text} is not a time limit. Give minutes, HH:MM:SS or DAYS-HH, above 0."
        )
    fields = [int(field) for field in match[2].split(":")]
    units_s = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = sum(field * unit_s for field, unit_s in zip(fields, units_s, strict=False))
    return 1440 * int(match[1] or 0) + math.ceil(seconds / 60)


class SlurmLauncher:
    """Jobs outlive the command. Run again, it waits for those that are still in the queue."""

    poll_interval_s = 10.0

    def __init__(self, options: list[str]) -> None:
        if not shutil.which("sbatch"):
            raise InputError("--slurm needs sbatch. Run this on the cluster's login node.")
        if not all("=" in option for option in options):
            raise InputError(
                "--slurm takes sbatch's options as KEY=VALUE, such as gpus=1 time=600."
            )
        pairs = (option.lstrip("-").split("=", 1) for option in options)
        self._options = {key.replace("_", "-"): value for key, value in pairs}
        # submitit tells a timeout, which counts towards MAX_REQUEUES, from a pre-emption by this.
        self._time_limit_minutes = parse_time_limit(self._options.pop("time", "1-0"))
        self._slurm_ids: dict[str, str] = {}
        self._queue = self._query_queue()

    def wait_for_orphans(self, jobs: Iterable[Job]) -> None:
        """`start` adopts the jobs that are still in the queue."""

    def start(self, job: Job) -> bool:
        id_path = job.directory / "slurm" / "id"
        if not (id_path.exists() and id_path.read_text() in self._queue):
            executor = submitit.SlurmExecutor(id_path.parent, max_num_timeout=MAX_REQUEUES)
            cpu_count = self._options.get("cpus-per-task")  # Slurm 22.05's srun does not inherit it
            executor.update_parameters(
                job_name=job.name,
                time=self._time_limit_minutes,
                srun_args=[f"--cpus-per-task={cpu_count}"] if cpu_count else [],
                additional_parameters={"requeue": True, **self._options},
            )
            try:
                id_path.write_text(executor.submit(RequeueableJob(), job).job_id)
            except submitit.core.utils.FailedJobError as error:
                raise InputError(f"Slurm rejected {job}: {error}") from None
        self._slurm_ids[str(job)] = id_path.read_text()
        return True

    def list_running_jobs(self) -> set[str]:
        # A busy controller may not answer, while the jobs continue.
        with contextlib.suppress(subprocess.CalledProcessError):
            self._queue = self._query_queue()
            self._slurm_ids = {
                name: id_ for name, id_ in self._slurm_ids.items() if id_ in self._queue
            }
        return set(self._slurm_ids)

    def close(self) -> None:
        if self._slurm_ids:
            logger.info("Submitted jobs continue. Run the same command to start the rest.")

    def _query_queue(self) -> list[str]:
        return subprocess.check_output(
            ["squeue", "--me", "--noheader", "--format=%i"], text=True
        ).split()


class RequeueableJob:
    """A job on its node. Before the time limit, submitit calls `checkpoint` and requeues it."""

    def __call__(self, job: Job) -> None:
        # Slurm sends SIGUSR2 to the subprocess too, which inherits SIG_IGN.
        warning_handler = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        self.process = start_process(job, {})
        signal.signal(signal.SIGUSR2, warning_handler)
        if self.process.wait() == 0:
            job.mark_finished()
        elif self.process.returncode in (-signal.SIGTERM, 128 + signal.SIGTERM):
            time.sleep(600)  # on pre-emption, a return would tell Slurm that the job has finished

    def checkpoint(self, job: Job) -> submitit.helpers.DelayedSubmission:
        # This is a signal handler inside Popen.wait, whose lock a second wait would block on.
        os.kill(self.process.pid, signal.SIGTERM)
        os.waitpid(self.process.pid, 0)
        return submitit.helpers.DelayedSubmission(RequeueableJob(), job)
