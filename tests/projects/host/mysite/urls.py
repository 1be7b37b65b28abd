import json

from django.contrib.auth import login
from django.db import transaction
from django.http import JsonResponse
from django.middleware.csrf import CsrfViewMiddleware, get_token
from django.urls import include, path
from shop.models import Member, Note

import agentseek


class csrf_cookie(CsrfViewMiddleware):
    def process_view(self, *_):
        """The tests' own views need no token."""


def sign_in(request, email):
    login(request, Member.objects.get_or_create(email=email)[0])
    return JsonResponse({"token": get_token(request)})


def call(request, name):
    """Call a function of the Python API as the signed-in user, in the request's transaction."""
    given = json.loads(request.body)
    rolls_back = given.pop("then_roll_back", False)
    given |= {} if name == "cancel_run" else {"user": request.user}
    given |= {"input": Note()} if given.get("input") == "a model instance" else {}
    try:
        result = getattr(agentseek, name)(**given)
    except (agentseek.Conflict, agentseek.Invalid, agentseek.NotFound, TypeError) as error:
        return JsonResponse({"refused": type(error).__name__, "why": str(error)})
    if rolls_back:
        transaction.set_rollback(True)
    is_run = isinstance(result, agentseek.Run)
    return JsonResponse(result.as_json() if is_run else result, safe=False)


def keep(request, thread_id):
    return JsonResponse({"note": Note.objects.create(text="kept", thread_id=thread_id).pk})


def notes(request):
    return JsonResponse(list(Note.objects.values_list("text", flat=True)), safe=False)


urlpatterns = [
    path("sign-in/<email>", sign_in),
    path("keep/<thread_id>", keep),
    path("call/<name>", call),
    path("api/agents/notes", notes),
    path("api/agents/", include("agentseek.urls")),
]
