"""What a subscriber gets for a failed try must not depend on which events shared a commit."""

from itertools import pairwise

from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy

from runs.models import Event, Run
from runs.streaming import log
from runs.streaming.frames import Batch
from tests.gateways.thread_protocol.support import Conversation, data
from threads.messages import text_of


def talker(*replies):
    model = GenericFakeChatModel(messages=iter(replies))

    async def talk(state):
        if (reply := await model.ainvoke("")).text != replies[-1]:
            raise ConnectionError
        return {"messages": [reply]}

    again = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node(talk, retry_policy=again)
    return builder.add_edge(START, "talk").compile()


def test_a_failed_try_is_taken_back_wherever_the_rows_of_the_log_end(serve):
    thread = Conversation(serve(graphs={"talker": talker("Nonsense", "Rubbish", "Sense")}))
    thread.join(thread.start("talker", {"messages": ["Hi"]}))
    run = Run.objects.get()
    texts = [frame.text for frame in log.newest_first(run)][::-1]

    for size in (1, 2, 3, len(texts)):
        starts = pairwise([*range(0, len(texts), size), len(texts)])
        Event.objects.all().delete()
        log.append(Event.objects.db, [Batch.of(run, a, texts[a:b]) for a, b in starts], {})

        states = data(thread.watch("messages", "values", since=0), "values")

        assert [[text_of(x) for x in state["messages"]] for state in states] == [
            ["Hi"],
            *(["Hi", "Nonsense"], ["Hi"]),
            *(["Hi", "Rubbish"], ["Hi"]),
            ["Hi", "Sense"],
        ], f"with {size} events in a row"
