from agentseek.core.errors import Invalid


def check_url(url: str) -> None:
    raise Invalid("Webhooks are not supported yet.")
