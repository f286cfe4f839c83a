"""A load generator for OpenAI-compatible servers. Timings and counts leave it; prompts and replies never do."""
