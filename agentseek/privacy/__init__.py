"""Erasing and exporting all that is a user's or a tenant's. All of this is synchronous."""
