import copy

# Values of every JSON type, and those that columns and encoders have trouble with.
ODD = [None, True, -1, 10**30, 1.5, "", "x" * 300, "\0", "\ud800", "a:b", [], [[]], {}, {"\0": 1}]


def says(text):
    return {"messages": [{"role": "user", "content": str(text)}]}


def envelope(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


def rpc(http, path, method, **params):
    return http.post(path, json=envelope(method, **params)).raise_for_status().json()


def add_assistant(http, name, graph_id="chat"):
    made = http.post("/assistants", json={"graph_id": graph_id, "name": name})
    return made.raise_for_status().json()["assistant_id"]


def runs_of(http, **filters):
    return http.post("/runs/search", json=filters).raise_for_status().json()


def spoiled(value):
    """Copies of a JSON value, each with one place in it replaced by something odd."""
    yield from ODD
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for odd in spoiled(value[key]):
                changed = copy.copy(value)
                changed[key] = odd
                yield changed
