"""Writes the job modules to /app/jobs."""

import random
from pathlib import Path
from textwrap import indent

IMPORTS = [
    *[("import notify", "notify.send")] * 4,
    *[("from notify import send", "send")] * 2,
    ("import notify as alerts", "alerts.send"),
    ("from notify import outbox, send as tell", "tell"),
]
CALLS = [
    'CALL("TEAM", "Job NUM started")',
    'CALL(user, f"{count} items are waiting", NUM)',
    'CALL(user, "Done, at last (batch NUM)", delay=count + NUM)',
    'CALL(text="Café closes early", recipient="TEAM")',
    'CALL("TEAM", ", ".join([user, str(max(count, NUM))]), count // 2)',
    'log.append(CALL(user, delay=NUM if count > 5 else 1, text="Reminder"))',
    'if count > NUM:\n    CALL("TEAM", "Backlog is growing", count - NUM)',
    'CALL(\n    "TEAM",  # on call this week\n    f"Report for {user}",\n    NUM,\n)',
    'log.append("résumé"); CALL(user, "Uploaded", delay=NUM)',
]
LOOKALIKES = [
    "# Before release NUM this used notify.send(user, text) in a loop.",
    'log.append("notify.send(user, text) timed out NUM times")',
    'log.append(Socket().send(user, "ping", delay=NUM))',
    'log.append(resend("TEAM", "pong"))',
]
HELPERS = {
    "Socket(": (
        "class Socket:\n"
        "    def send(self, host: str, text: str, delay: int = 0) -> str:\n"
        '        return f"{host}<{text}@{delay}"\n'
    ),
    "resend(": 'def resend(host: str, text: str) -> str:\n    return f"{host}:{text}"\n',
}
LOCAL_SEND = 'def send(host: str, text: str) -> str:\n    return f"{text}>{host}"\n'


def module(rng: random.Random, number: int) -> str:
    import_line, callee = rng.choice(IMPORTS)
    statements = rng.sample(CALLS, 2) + rng.sample(LOOKALIKES, rng.randrange(2))
    helpers = [code for use, code in HELPERS.items() if use in "".join(statements)]
    if callee != "send" and rng.random() < 0.1:
        helpers.append(LOCAL_SEND)
        statements.append('log.append(send(user, "local copy"))')
    rng.shuffle(statements)
    body = "\n".join(
        statement.replace("CALL", callee)
        .replace("TEAM", rng.choice(["ops", "billing", "support"]))
        .replace("NUM", str(rng.randrange(2, 60)))
        for statement in statements
    )
    header = f'"""Job {number}: decides what to send (and when)."""\n\n{import_line}\n'
    run = "def run(user: str, count: int) -> list[object]:\n" + indent(
        f"log: list[object] = []\n{body}\nreturn log\n", "    "
    )
    return "\n\n".join([header, *helpers, run])


def main() -> None:
    rng = random.Random(7)
    jobs = Path("/app/jobs")
    jobs.mkdir()
    for number in range(1, 301):
        (jobs / f"job_{number:03}.py").write_text(module(rng, number))


if __name__ == "__main__":
    main()
