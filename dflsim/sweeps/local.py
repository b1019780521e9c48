"""Runs a sweep's jobs on this machine."""

import os
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import psutil
import torch

from dflsim.sweeps.jobs import Finished, Job, Outcome, attempt, run_packed
from dflsim.sweeps.worker import Worker, WorkerDied

PROCESS_BYTES = 600_000_000
"""What a process holds once it has imported PyTorch or opened a GPU, before any run."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count(asked: int | None, jobs: int, job_bytes: int, free_bytes: int, gpu_bytes: list[int]) -> int:
    """By default a worker for each core, or for each GPU; never more than fit in memory."""
    each = job_bytes + PROCESS_BYTES
    limits = [asked or len(gpu_bytes) or cores(), jobs, free_bytes // (PROCESS_BYTES if gpu_bytes else each)]
    if gpu_bytes:
        limits.append(len(gpu_bytes) * max(1, min(gpu_bytes) // each))
    return max(1, min(limits))


def run_here(jobs: list[Job], finished: Finished) -> None:
    for job in jobs:
        finished(job, attempt(lambda job=job: (job.scenario, job.identity, job.callbacks), job.folder, None))


def run_in_workers(jobs: list[Job], asked: int | None, finished: Finished) -> None:
    idle = list(_workers(jobs, asked))
    workers, threads = list(idle), max(1, cores() // len(idle))
    waiting = jobs[::-1]
    running: dict[Future[Outcome], tuple[Job, Worker]] = {}
    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            while waiting or running:
                while waiting and idle:
                    job, worker = waiting.pop(), idle.pop()
                    running[pool.submit(worker.call, run_packed, job.packed(), job.folder, threads)] = (
                        job,
                        worker,
                    )
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    job, worker = running.pop(future)
                    idle.append(worker)
                    try:
                        outcome = future.result()
                    except WorkerDied as death:
                        outcome = Outcome(str(death))
                    finished(job, outcome)
        except KeyboardInterrupt:
            for worker in workers:
                worker.interrupt()
            wait(running)  # They write their checkpoints. A second Ctrl-C does not wait for that.
            raise
        finally:
            for worker in workers:
                worker.close()


def _workers(jobs: list[Job], asked: int | None) -> Iterator[Worker]:
    gpus = range(torch.cuda.device_count() if jobs[0].identity["device"] == "cuda" else 0)
    gpu_bytes = [torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, gpus))).split(",")
    largest = max(job.memory_bytes for job in jobs)
    for index in range(worker_count(asked, len(jobs), largest, psutil.virtual_memory().available, gpu_bytes)):
        yield Worker({"CUDA_VISIBLE_DEVICES": visible[index % len(gpus)]} if gpus else {})
