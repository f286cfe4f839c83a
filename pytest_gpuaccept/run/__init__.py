"""The offline half of a run: its plan, its folder, and the results that follow from its evidence."""
