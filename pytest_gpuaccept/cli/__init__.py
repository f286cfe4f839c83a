"""The `gpuaccept` command."""
