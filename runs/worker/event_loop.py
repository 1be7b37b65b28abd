"""The event loop on which graphs run."""

import logging

import uvloop

logger = logging.getLogger("agentseek.runs")


class GraphLoop(uvloop.Loop):
    """`sys.exit()` in a node unwinds the whole loop. This one goes on, and that run fails alone."""

    def run_forever(self) -> None:
        while True:
            try:
                return super().run_forever()
            except (SystemExit, KeyboardInterrupt) as error:
                logger.debug("A task raised %r", error)
