"""The ways to a host: SSH and other pipes, and the talk with the agent."""
