from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from saying import saying

compiled = saying("compiled").compile()
builder = saying("builder")
own_checkpointer = saying("own").compile(checkpointer=InMemorySaver())


@entrypoint()
def functional(given):
    return {"said": "functional"}
