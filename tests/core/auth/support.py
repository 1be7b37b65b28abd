from uuid import uuid4


def bearer(name, secret="x"):
    return {"authorization": f"Bearer {name}:{secret}"}


def new_user(server):
    """A name that no other test uses, and its client."""
    name = f"user{uuid4().hex[:8]}"
    return name, server.client(**bearer(name))
