from ninja import Router

run_router = Router()
agent_router = Router()
