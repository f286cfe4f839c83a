"""One file a subcommand. Each has `command`, and imports its libraries only when it runs."""
