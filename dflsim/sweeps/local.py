"""Runs a sweep's jobs on this machine."""

import os
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import joblib
import torch

from dflsim.core.machine import free_memory
from dflsim.scenario.estimate import PROCESS_BYTES, Estimate
from dflsim.sweeps.jobs import Finished, Job, attempt
from dflsim.sweeps.worker import Outcome, Worker, WorkerDied


def cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)


def worker_count(asked: int | None, needs: list[Estimate], free_bytes: int, gpu_bytes: list[int]) -> int:
    """By default a worker for each core, or for each GPU; never more than fit in memory."""
    in_memory = max(each.network_bytes if gpu_bytes else each.memory_bytes for each in needs)
    limits = [asked or len(gpu_bytes) or cores(), len(needs), free_bytes // in_memory]
    if gpu_bytes:
        on_gpu = PROCESS_BYTES + max(each.tensor_bytes for each in needs)
        limits.append(len(gpu_bytes) * max(1, min(gpu_bytes) // on_gpu))
    return max(1, min(limits))


def run_here(jobs: list[Job], finished: Finished) -> None:
    for job in jobs:
        finished(job, attempt(job.unpacked, job.folder, None))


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
                    call = "dflsim.sweeps.jobs:run_packed", job.packed(), job.folder, threads
                    running[pool.submit(worker.call, *call)] = job, worker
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
    planned = jobs[0].identity
    gpus = range(torch.cuda.device_count() if planned["device"] == "cuda" and planned["train"] else 0)
    gpu_bytes = [torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, gpus))).split(",")
    needs = [job.estimate for job in jobs]
    for index in range(worker_count(asked, needs, free_memory(), gpu_bytes)):
        yield Worker({"CUDA_VISIBLE_DEVICES": visible[index % len(gpus)]} if gpus else {})
