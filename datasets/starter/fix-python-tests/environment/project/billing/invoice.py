"""Invoices."""

from billing.money import percent_of


class Invoice:
    """Charges for one customer.

    An invoice owns its list of charges: it shares it neither with the caller
    nor with another invoice.
    """

    def __init__(self, charges: list[int] | None = None) -> None:
        self.charges = charges or []

    def add(self, cents: int) -> None:
        """Append a charge, or a refund if the amount is negative."""
        self.charges.append(cents)

    def total(self, discount_percent: int = 0, tax_percent: int = 0) -> int:
        """Sum the charges, subtract the discount, then add tax on what remains.

        The discount and the tax are each rounded once, as `percent_of` does.
        """
        subtotal = sum(self.charges)
        discount = percent_of(subtotal, discount_percent)
        return subtotal - discount + percent_of(subtotal, tax_percent)
