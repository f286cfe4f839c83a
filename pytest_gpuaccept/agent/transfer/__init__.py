"""What the jobs that move workloads' files share: their data, their threads, and cold reads."""
