from __future__ import annotations

from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from saying import saying

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph_sdk.runtime import ServerRuntime


def takes_nothing():
    return saying("nothing")


async def takes_config(config: RunnableConfig):
    return saying(config["configurable"].get("word")).compile()


def unannotated(runtime):
    return saying(runtime["configurable"].get("word"))


def takes_runtime(anything: ServerRuntime):
    running = anything.execution_runtime
    return saying(running and running.context["word"])


def config_then_runtime(config: RunnableConfig, runtime: ServerRuntime):
    return saying([config["configurable"].get("word"), runtime.access_context])


async def runtime_then_config(runtime: ServerRuntime, config: RunnableConfig):
    return config_then_runtime(config, runtime)


@contextmanager
def sync_manager():
    yield saying("sync")


@asynccontextmanager
async def async_manager(runtime: ServerRuntime):
    yield saying("async")
    with Path("closed.txt").open("a") as file:
        print(runtime.access_context, file=file)
