"""Starts each job once its dependency has finished."""

import contextlib
import time

from mvbev.diagnostics import logger
from mvbev.files import acquire_lock
from mvbev.sweeps.launch import LocalLauncher, SlurmLauncher
from mvbev.sweeps.plan import Job, Sweep


def run_jobs(sweep: Sweep, launcher: LocalLauncher | SlurmLauncher) -> list[str]:
    """Returns the jobs that remain unfinished. A failed job blocks only its dependants."""
    waiting = [job for job in sweep.jobs if not job.is_finished()]
    started: list[Job] = []
    with acquire_lock(sweep.workdir), contextlib.closing(launcher):
        launcher.wait_for_orphans(sweep.jobs)
        while True:
            running = launcher.list_running_jobs()
            for job in [job for job in started if str(job) not in running]:
                started.remove(job)
                outcome = "finished." if job.is_finished() else f"failed. See {job.log}"
                logger.info("%s has %s", job, outcome)
            for job in [j for j in waiting if not j.dependency or j.dependency.is_finished()]:
                job.directory.mkdir(parents=True, exist_ok=True)
                if launcher.start(job):
                    waiting.remove(job)
                    started.append(job)
                    logger.info("%s has started.", job)
            if not started:
                return [str(job) for job in sweep.jobs if not job.is_finished()]
            time.sleep(launcher.poll_interval_s)
