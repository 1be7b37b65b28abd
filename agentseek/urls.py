"""The API's URLs, for `include("agentseek.urls")`."""

from agentseek.api import api

urlpatterns, _, app_name = api.urls
