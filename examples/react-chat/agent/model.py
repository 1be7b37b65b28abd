"""A chat model that needs no key. Replace it with `init_chat_model("provider:model")`."""

import time

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk


class Shopkeeper(BaseChatModel):
    seconds_per_word: float = 0.15

    @property
    def _llm_type(self):
        return "shopkeeper"

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        reply = (
            f"You asked for {messages[-1].text}. We have that in stock. Reload the page while "
            "I am talking, and you will not miss a word. Now I need your approval."
        )
        first, *rest = reply.split(" ")
        for word in [first, *(f" {word}" for word in rest)]:
            time.sleep(self.seconds_per_word)
            yield ChatGenerationChunk(message=AIMessageChunk(word))

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return generate_from_stream(self._stream(messages))
