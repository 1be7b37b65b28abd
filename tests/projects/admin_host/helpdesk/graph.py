from langgraph.graph import START, MessagesState, StateGraph

graph = StateGraph(MessagesState).add_node("echo", lambda state: {}).add_edge(START, "echo")
