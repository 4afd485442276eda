#!/bin/bash
set -euo pipefail

cat >/tmp/fast.py <<'EOF'
def charge(job: Job, start: int, ticks: int) -> None:
    job.longest_wait = max(job.longest_wait, start - job.waiting_since)
    job.waiting_since = start + ticks
    job.work -= ticks


def skip_rounds(queue: deque[Job], now: int, horizon: int, switch_cost: int) -> int:
    """Runs whole rounds that end before any job finishes or arrives."""
    period = sum(job.quantum + switch_cost for job in queue)
    rounds = min((job.work - 1) // job.quantum for job in queue)
    rounds = min(rounds, (horizon - now - 1) // period)
    if rounds < 2:
        return now
    start = now
    for job in queue:
        start += switch_cost
        charge(job, start, job.quantum)
        job.longest_wait = max(job.longest_wait, period - job.quantum)
        job.waiting_since += (rounds - 1) * period
        job.work -= (rounds - 1) * job.quantum
        job.loads += rounds if len(queue) > 1 else 0
        start += job.quantum
    return now + rounds * period


def simulate(jobs: list[Job], switch_cost: int) -> None:
    queues: list[deque[Job]] = [deque() for _ in range(10)]
    arrivals = deque(sorted(jobs, key=lambda job: job.arrival))
    never = 1 + sum(job.arrival + (job.work + 2) * (switch_cost + 1) for job in jobs)
    running: Job | None = None
    loaded: Job | None = None
    now = warmup = turns = 0
    while running or arrivals or any(queues):
        while arrivals and arrivals[0].arrival == now:
            job = arrivals.popleft()
            job.slice_left = job.quantum
            job.waiting_since = now
            queues[job.priority].append(job)
        horizon = arrivals[0].arrival if arrivals else never

        if running and running.slice_left == 0:
            running.slice_left = running.quantum
            queue = queues[running.priority]
            queue.append(running)
            # Trying once a round keeps the cost of the attempts constant per turn.
            turns += 1
            if turns >= len(queue) and not any(queues[: running.priority]):
                turns = 0
                cost = switch_cost if len(queue) > 1 else 0
                now = skip_rounds(queue, now, horizon, cost)
            running = None
        if running and any(queues[: running.priority]):
            queues[running.priority].appendleft(running)
            running = None

        if running is None:
            if not any(queues):
                now = horizon
                continue
            running = next(filter(None, queues)).popleft()
            if running is not loaded:
                loaded = running
                running.loads += 1
                warmup = switch_cost

        ticks = min(warmup, horizon - now)
        warmup -= ticks
        now += ticks
        if ticks := min(running.work, running.slice_left, horizon - now):
            charge(running, now, ticks)
            running.slice_left -= ticks
            now += ticks
            if running.work == 0:
                running.finish = now
                running = None


EOF
cd /app
{
    sed '/^def simulate/,$d' simulate.py
    cat /tmp/fast.py
    sed -n '/^def main/,$p' simulate.py
} >/tmp/simulate.py
mv /tmp/simulate.py simulate.py
rm /tmp/fast.py
