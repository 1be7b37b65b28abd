"""The keys with which other machines call a server that has no `auth`."""
