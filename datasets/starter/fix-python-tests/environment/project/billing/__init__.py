"""Subscription billing. Every amount is a whole number of cents."""
