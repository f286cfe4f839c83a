"""Help before a run: weak clauses, what a run will take, obstacles on hosts, and starting files."""
