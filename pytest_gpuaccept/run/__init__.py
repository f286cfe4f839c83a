"""Plans a contract, collects its evidence, and derives the results."""
