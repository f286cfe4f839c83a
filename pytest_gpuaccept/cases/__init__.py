"""pytest's nodes and terminal output: a thin layer over a run."""
