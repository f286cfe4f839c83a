"""Runs on the host: standard library only, Python 3.8 or later, and imports only from within this package."""
