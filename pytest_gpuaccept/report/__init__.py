"""Pages and exports, made from a run folder."""
