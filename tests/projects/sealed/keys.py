"""A key service with a key for each tenant. Files beside it make it slow, broken or newer."""

import asyncio
import json
import os
import warnings
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from langgraph_sdk import Encryption

HERE = Path(__file__).parent

with warnings.catch_warnings(action="ignore"):
    encryption, json_only = Encryption(), Encryption()


async def cipher(ctx, version):
    tenant = ctx.metadata.get("tenant", "")
    with (HERE / "calls").open("a") as calls:
        print(json.dumps([ctx.model, ctx.field, tenant]), file=calls)
    while (HERE / f"slow-{tenant}").exists():
        (HERE / "waiting").touch()
        await asyncio.sleep(0.02)
    if (HERE / f"revoked-{tenant}").exists():
        raise PermissionError(f"the password is {tenant[::-1]}")
    return AESGCM(sha256(tenant.encode() + version).digest())


def newest():
    return b"2" if (HERE / "rotated").exists() else b"1"


@encryption.context
async def context(user, ctx):
    return {"tenant": ctx.metadata["tenant"].lower()} if ctx.metadata else {}


@encryption.encrypt.blob
async def encrypt(ctx, blob):
    nonce = os.urandom(12)
    return newest() + nonce + (await cipher(ctx, newest())).encrypt(nonce, blob, None)


@encryption.decrypt.blob
async def decrypt(ctx, blob):
    plain = (await cipher(ctx, blob[:1])).decrypt(blob[1:13], blob[13:], None)
    if blob[:1] == newest():
        return plain
    return Encryption.types.DecryptResult(plain, await encrypt(ctx, plain))


@json_only.encrypt.json
@encryption.encrypt.json
async def encrypt_json(ctx, data):
    if "merge" in data:
        return {"everything": "..."}
    for name in data.keys() & {"patient", "data_key"}:
        data[name] = b64encode(await encrypt(ctx, json.dumps(data[name]).encode())).decode()
    return data


@json_only.decrypt.json
@encryption.decrypt.json
async def decrypt_json(ctx, data):
    for name in data.keys() & {"patient", "data_key"}:
        data[name] = json.loads(await decrypt(ctx, b64decode(data[name])))
    return data
