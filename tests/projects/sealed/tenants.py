"""Handlers that behave as those of LangChain's documentation: each raises for an unknown tenant."""

import json
import warnings
from base64 import urlsafe_b64encode

from cryptography.fernet import Fernet
from langgraph_sdk import Auth, Encryption

CIPHERS = {name: Fernet(urlsafe_b64encode(name.encode() * 32)) for name in "ab"}
MARK = "encrypted:"


def cipher(ctx):
    return CIPHERS[ctx.metadata["tenant_id"]]


def with_blobs(handlers):
    @handlers.encrypt.blob
    async def encrypt(ctx, blob):
        return cipher(ctx).encrypt(blob)

    @handlers.decrypt.blob
    async def decrypt(ctx, blob):
        return cipher(ctx).decrypt(blob)

    return handlers


def with_json(is_secret):
    handlers = Encryption()

    @handlers.encrypt.json
    async def encrypt(ctx, data):
        own = cipher(ctx)
        return data | {
            name: MARK + own.encrypt(json.dumps(value).encode()).decode()
            for name, value in data.items()
            if is_secret(ctx.field, name) and value is not None
        }

    @handlers.decrypt.json
    async def decrypt(ctx, data):
        own = cipher(ctx)
        return data | {
            name: json.loads(own.decrypt(value.removeprefix(MARK)))
            for name, value in data.items()
            if str(value).startswith(MARK)
        }

    return handlers


def unless_listed(field, name):
    return name not in ("tenant_id", "owner", "ward")


with warnings.catch_warnings(action="ignore"):
    everything, by_user = (with_blobs(with_json(unless_listed)) for _ in range(2))
    by_name = with_json(lambda field, name: name in ("email", "ssn"))
    by_field = with_json(lambda field, name: (field, name) == ("context", "secret_token"))
    by_prefix = with_json(lambda field, name: name.startswith("my.customer.org/"))
    by_own_name = with_json(lambda field, name: name == "diagnosis")

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    return {"identity": "ann", "tenant_id": authorization}


@auth.on.store
async def shared_store(ctx, value):
    return True


@by_user.context
async def context(user, ctx):
    return {**ctx.metadata, "tenant_id": user["tenant_id"]}
