"""Reading what a tenant's own command printed, and whether it can be believed."""
