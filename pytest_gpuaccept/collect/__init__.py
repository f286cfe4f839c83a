"""The live half of a run, and the only package that reaches a host."""
