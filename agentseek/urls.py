"""The API's URLs, for `include("agentseek.urls")`. They give it its place, and names to reverse.

The ASGI wrapper answers them. Django's own handler would skip the Host and Origin checks, and
start no runtime, so through it they all refuse.
"""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.views.decorators.csrf import csrf_exempt

from agentseek.core.config.project import is_standalone
from agentseek.core.http.responses import reply
from agentseek.host.checks import setting_faults


@csrf_exempt
def _unwrapped(request: HttpRequest, **_: Any) -> HttpResponse:
    advice = "Serve the site over ASGI, with `application = agentseek.wrap_asgi(application)`."
    advice += " In a test, use `agentseek.testing.client()`."
    return reply({"detail": f"This request did not pass AgentSeek's wrapper. {advice}"}, 503)


app_name = "agentseek"
urlpatterns: list[URLPattern] = []
# Else `manage.py check` would end in a traceback here, before it had explained the fault.
if is_standalone() or not setting_faults():
    from agentseek.web.api import api_patterns

    urlpatterns += [URLPattern(x.pattern, _unwrapped, name=x.name) for x in api_patterns]
