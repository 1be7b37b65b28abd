"""Knowing a browser in which a user has signed in, so that strangers cannot use up its tries."""

from datetime import timedelta

from django.contrib.auth.base_user import AbstractBaseUser
from django.core import signing
from django.http import HttpRequest, HttpResponseBase
from django.urls import reverse
from django.utils.crypto import salted_hmac
from django.utils.http import urlencode

_COOKIE_LIFETIME = timedelta(days=365)
_LINK_LIFETIME = timedelta(hours=1)
_PARAMETER = "browser"


def is_known(request: HttpRequest, user: AbstractBaseUser) -> bool:
    return has_cookie(request, user) or _is_valid(request.GET.get(_PARAMETER), user, "link")


def has_cookie(request: HttpRequest, user: AbstractBaseUser) -> bool:
    return _is_valid(request.COOKIES.get(_cookie_name(user)), user, "cookie")


def remember(request: HttpRequest, response: HttpResponseBase, user: AbstractBaseUser) -> None:
    response.set_cookie(
        _cookie_name(user),
        _signer(user).sign("cookie"),
        max_age=_COOKIE_LIFETIME,
        path=reverse("admin:index"),
        secure=request.is_secure(),
        httponly=True,
        samesite="Lax",
    )


def link_for(user: AbstractBaseUser) -> str:
    """The path of a sign-in page on which any browser counts as known."""
    return f"{reverse('admin:login')}?{urlencode({_PARAMETER: _signer(user).sign('link')})}"


def _is_valid(token: str | None, user: AbstractBaseUser, kind: str) -> bool:
    lifetime = _LINK_LIFETIME if kind == "link" else _COOKIE_LIFETIME
    try:
        return _signer(user).unsign(token or "", max_age=lifetime) == kind
    except signing.BadSignature:
        return False


def _signer(user: AbstractBaseUser) -> signing.TimestampSigner:
    """The salt follows the password, so that a new password shuts out whoever knew the old."""
    return signing.TimestampSigner(salt=f"{__name__}:{user.pk}:{user.get_session_auth_hash()}")


def _cookie_name(user: AbstractBaseUser) -> str:
    """The name depends on the user, and on SECRET_KEY, since servers on one host share cookies."""
    return f"agentseek_browser_{salted_hmac(__name__, str(user.pk)).hexdigest()[:8]}"
