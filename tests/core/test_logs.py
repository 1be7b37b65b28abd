import logging

from agentseek.core.logs import Formatter


def test_a_users_text_in_an_error_cannot_pass_for_a_log_record():
    error = ValueError("a\nERROR forged\rb\x1b[2J\u2028c")
    record = logging.makeLogRecord({"msg": "Failed", "exc_info": (ValueError, error, None)})

    assert Formatter().format(record).splitlines() == [
        "Failed",
        "  ValueError: a",
        r"  ERROR forged\x0db\x1b[2J",
        "  c",
    ]
