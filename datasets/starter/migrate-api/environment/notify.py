"""Queues messages for delivery."""

outbox: list[tuple[str, str, int]] = []


def post(text: str, *, to: str, delay_ms: int = 0) -> int:
    """Queue a message and return its position in the outbox."""
    outbox.append((to, text, delay_ms))
    return len(outbox)


def send(recipient: str, text: str, delay: int = 0) -> int:
    """Deprecated: use `post`. The delay is in seconds."""
    return post(text, to=recipient, delay_ms=delay * 1000)
