"""Simulates preemptive priority scheduling, round robin within each priority."""

import json
import sys
from collections import deque
from dataclasses import dataclass


@dataclass(eq=False)
class Job:
    arrival: int
    work: int
    quantum: int
    priority: int
    slice_left: int = 0
    waiting_since: int = 0
    finish: int = 0
    loads: int = 0
    longest_wait: int = 0


def simulate(jobs: list[Job], switch_cost: int) -> None:
    queues: list[deque[Job]] = [deque() for _ in range(10)]
    running: Job | None = None
    loaded: Job | None = None
    warmup = 0
    now = 0
    while any(job.work for job in jobs):
        for job in jobs:
            if job.arrival == now:
                job.slice_left = job.quantum
                job.waiting_since = now
                queues[job.priority].append(job)

        if running and running.slice_left == 0:
            running.slice_left = running.quantum
            queues[running.priority].append(running)
            running = None
        if running and any(queues[: running.priority]):
            queues[running.priority].appendleft(running)
            running = None

        if running is None and any(queues):
            running = next(queue for queue in queues if queue).popleft()
            if running is not loaded:
                loaded = running
                running.loads += 1
                warmup = switch_cost

        if running and warmup:
            warmup -= 1
        elif running:
            wait = now - running.waiting_since
            running.longest_wait = max(running.longest_wait, wait)
            running.waiting_since = now + 1
            running.slice_left -= 1
            running.work -= 1
            if running.work == 0:
                running.finish = now + 1
                running = None
        now += 1


def main() -> None:
    for line in sys.stdin:
        workload = json.loads(line)
        jobs = [Job(**fields) for fields in workload["jobs"]]
        simulate(jobs, workload["switch_cost"])
        print(json.dumps([[job.finish, job.loads, job.longest_wait] for job in jobs]))


if __name__ == "__main__":
    main()
