"""Who may spend and what they have spent: usage, tenants and API keys."""
