"""OpenAI's chat API. Each assistant that takes messages is a model."""
