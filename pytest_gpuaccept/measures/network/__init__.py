"""What the network measures share: ports, and tests between two hosts."""
