"""Prints the price of the cheapest route between two depots: quote.py FROM TO"""

import heapq
import sys
from pathlib import Path


def cheapest(table: str, start: str, goal: str) -> int:
    links: dict[str, list[tuple[int, str]]] = {}
    for line in table.splitlines():
        one, other, price = line.split()
        links.setdefault(one, []).append((int(price), other))
        links.setdefault(other, []).append((int(price), one))
    queue = [(0, start)]
    while queue:
        cost, depot = heapq.heappop(queue)
        if depot == goal:
            return cost
        for step, neighbour in links.pop(depot, []):
            heapq.heappush(queue, (cost + step, neighbour))
    sys.exit(f"no route from {start} to {goal}")


if __name__ == "__main__":
    print(cheapest(Path(__file__).with_name("links.txt").read_text(), *sys.argv[1:]))
