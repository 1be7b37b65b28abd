"""An agent as a team would write it. OPENAI_BASE_URL points its model at a stand-in."""

import secrets

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


async def fetch_page(number: int) -> str:
    """Read one page of the handbook."""
    return secrets.token_urlsafe(1500)


librarian = create_agent(ChatOpenAI(model="gpt-4o-mini", stream_usage=True), [fetch_page])
