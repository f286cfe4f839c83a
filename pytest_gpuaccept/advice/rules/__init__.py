"""What `gpuaccept check` looks for. A rule's docstring is its entry in the reference."""
