import asyncio
import os
from typing import Any

import httpx
from django.core.management.base import BaseCommand, CommandError, CommandParser
from langgraph_sdk import get_client
from langgraph_sdk.client import LangGraphClient

from agentseek.core.auth.api_keys import is_api_key
from agentseek.process.smoke_checks import CHECKS, Check


class Command(BaseCommand):
    help = (
        "Show and check resuming, tokens, approvals and queueing on a server with the demo graphs."
    )
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("url", nargs="?", help="default: http://127.0.0.1:$PORT")

    def handle(self, *args: Any, **options: Any) -> None:
        url = options["url"] or f"http://127.0.0.1:{os.environ.get('PORT') or 2024}"
        try:
            # Not through the SDK, which retries a refused connection for seconds.
            httpx.get(f"{url.rstrip('/')}/ok", timeout=10).raise_for_status()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise CommandError(f"No healthy server answers at {url}: {error}") from None
        failures = asyncio.run(self._verify(url))
        if failures:
            raise CommandError(f"{failures} of {len(CHECKS)} checks failed against {url}.")
        self.stdout.write(f"All {len(CHECKS)} checks passed.")

    async def _verify(self, url: str) -> int:
        # With api_key=None the SDK does not send a LangSmith key that it finds in the environment.
        given = os.environ.get("LANGGRAPH_API_KEY", "")
        key = given if is_api_key(given) else None
        async with get_client(url=url, api_key=key, timeout=60) as client:
            return [await self._passes(client, check) for check in CHECKS].count(False)

    async def _passes(self, client: LangGraphClient, check: Check) -> bool:
        self.stdout.write(str(check.__doc__))
        try:
            thread = (await client.threads.create())["thread_id"]
            try:
                await asyncio.wait_for(check(client, thread, self._show), 60)
            finally:
                await client.threads.delete(thread)
        # The SDK raises a bare Exception for a run that failed.
        except Exception as error:
            cause = "no answer in time" if isinstance(error, TimeoutError) else error
            self.stdout.write(self.style.ERROR(f"  FAILED: {cause}"))
            return False
        self.stdout.write(self.style.SUCCESS("  ok"))
        return True

    def _show(self, line: str) -> None:
        self.stdout.write(f"  {line}")
        self.stdout.flush()
