"""One file a kind of job. Each has `run(job)`."""
