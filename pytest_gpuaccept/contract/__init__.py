"""The contract file: its schema, and the checked contract that a run follows."""
