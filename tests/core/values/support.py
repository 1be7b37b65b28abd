import json
from functools import reduce

from hypothesis import HealthCheck, settings

from tests.support.api import strict_json

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def send(http, path, body, method="POST"):
    """The SDK cannot encode NaN, huge integers or half a surrogate pair. Other clients do."""
    headers = {"Content-Type": "application/json"}
    return http.request(method, path, content=json.dumps(body), headers=headers)


def read(response):
    assert response.status_code == 200, response.text
    return strict_json(response.content.decode())


def nested(depth):
    return reduce(lambda inner, _: {"a": inner}, range(depth), 1)
