"""Verifying, signing and bundling runs, and their history."""
