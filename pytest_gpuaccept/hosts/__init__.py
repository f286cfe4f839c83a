"""The hosts file, the ways to reach a host, and the conversation with its agent."""
