"""Importing this shifts the process's clock by CLOCK_SHIFT seconds. Postgres's stays right."""

import os
import time
from datetime import datetime, timedelta

from django.utils import timezone

SHIFT = float(os.environ.get("CLOCK_SHIFT", "0"))


class Shifted(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) + timedelta(seconds=SHIFT)


timezone.datetime = Shifted
time.time = lambda right=time.time: right() + SHIFT
