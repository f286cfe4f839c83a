"""Acceptance tests for rented GPU servers."""

__version__ = "0.1.0"
