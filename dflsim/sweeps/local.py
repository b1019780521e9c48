"""Runs a sweep's jobs on this machine."""

import os
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import joblib
import torch

from dflsim.core.machine import free_memory
from dflsim.scenario.estimate import PROCESS_BYTES, Estimate
from dflsim.sweeps.gpus import visible_gpus
from dflsim.sweeps.jobs import Job, attempt
from dflsim.sweeps.ledger import POLL_SECONDS, Ledger
from dflsim.sweeps.worker import Outcome, Worker, WorkerDied


def cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)


def worker_count(asked: int | None, needs: list[Estimate], free_bytes: int, gpu_bytes: list[int]) -> int:
    """By default a worker for each core, or for each GPU; never more than fit in memory."""
    in_memory = max(each.network_bytes if gpu_bytes else each.memory_bytes for each in needs)
    limits = [asked or len(gpu_bytes) or cores(), len(needs), free_bytes // in_memory]
    if gpu_bytes:
        on_gpu = PROCESS_BYTES + max(each.on_card(min(gpu_bytes)).tensor_bytes for each in needs)
        limits.append(len(gpu_bytes) * max(1, min(gpu_bytes) // on_gpu))
    return max(1, min(limits))


def run_here(ledger: Ledger) -> None:
    for job in ledger.missing:
        ledger.under_way([job])
        ledger.finished(job, attempt(job.unpacked, job.folder, None))


def run_in_workers(ledger: Ledger, asked: int | None, time_limit: float | None) -> None:
    jobs = ledger.missing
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
                    running[pool.submit(worker.call, *call, seconds=time_limit)] = job, worker
                ledger.under_way([job for job, _ in running.values()])
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    job, worker = running.pop(future)
                    idle.append(worker)
                    try:
                        outcome = future.result()
                    except WorkerDied as death:
                        outcome = Outcome(str(death))
                    ledger.finished(job, outcome)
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
    gpus = visible_gpus() if planned["device"] == "cuda" and planned["train"] else []
    gpu_bytes = [torch.cuda.get_device_properties(index).total_memory for index in range(len(gpus))]
    needs = [job.estimate for job in jobs]
    for index in range(worker_count(asked, needs, free_memory(), gpu_bytes)):
        yield Worker(os.environ | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}))
