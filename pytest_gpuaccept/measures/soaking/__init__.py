"""Reading a soak: its legs, and each round judged as its own clause would be."""
