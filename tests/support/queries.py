from django.db import connection
from django.test.utils import CaptureQueriesContext


def queries(work, *arguments):
    """How many queries it makes on the test's own connection."""
    with CaptureQueriesContext(connection) as captured:
        work(*arguments)
    return len(captured)
