"""Draws pages, charts and exports. It decides nothing."""
