"""Acceptance tests for rented GPU servers."""

__version__ = "0.2.0"
