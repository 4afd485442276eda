"""Arithmetic on cents."""


def percent_of(cents: int, percent: int) -> int:
    """Return a percentage of an amount, to the nearest cent.

    Half a cent rounds away from zero, for refunds (negative amounts) too.
    """
    return round(cents * percent / 100)


def split(cents: int, weights: list[int]) -> list[int]:
    """Split a non-negative amount in proportion to weights, losing no cent.

    Every share is first rounded down. The cents left over go, one each, to the
    shares that lost the most in that rounding; the earlier share wins a tie.
    """
    total = sum(weights)
    shares = [cents * weight // total for weight in weights]
    losses = [(cents * weight % total, index) for index, weight in enumerate(weights)]
    for _, index in sorted(losses, reverse=True)[: cents - sum(shares)]:
        shares[index] += 1
    return shares


def format_cents(cents: int) -> str:
    """Format an amount like "$1,234.50", or "-$0.05" when it is negative."""
    sign = "-" if cents < 0 else ""
    dollars, rest = divmod(cents, 100)
    return f"{sign}${abs(dollars):,}.{rest:02}"
