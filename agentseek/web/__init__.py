"""The thin ASGI layer in front of the routes, and the Daphne server under it."""
