"""What contracts and hosts files are written in: YAML with line numbers, units, metrics and limits."""
