"""What was collected on hosts, as stored in a run folder."""
