async def embed(texts):
    if "outage" in texts:
        raise ConnectionError("the key sk-secret was refused")
    return [[text.count("tea"), text.count("coffee")] for text in texts]
