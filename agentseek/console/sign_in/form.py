"""Django's sign-in form, which checks a password only while its sender has a try left."""

import logging
import math
from datetime import timedelta
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import Any

from django.contrib.admin.forms import AdminAuthenticationForm
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils.crypto import salted_hmac

from agentseek.console.sign_in import browsers
from agentseek.core.auth.sign_in_limits import Limit, SignInAttempts
from agentseek.core.auth.this_machine import parsed_address

logger = logging.getLogger("agentseek.sign_in")


class SignInForm(AdminAuthenticationForm):
    request: HttpRequest
    # Set if the try was refused: the seconds until the next.
    retry_after: int | None = None

    def clean(self) -> dict[str, Any]:
        username = self.cleaned_data.get("username")
        if username is None or not self.cleaned_data.get("password"):
            # Django checks no password then.
            return super().clean()
        user, address = User.objects.filter(username=username).first(), _address(self.request)
        # A name that no user has may be a password, typed into the wrong field.
        name = repr(username) if user else "an unknown user"
        who = f"{name} from {address or 'an unknown address'}"
        if user and browsers.is_known(self.request, user):
            limits = [_limit(10, 1, "known browsers", user.get_session_auth_hash())]
        else:
            limits = _strangers_limits(username, address)
        if wait := SignInAttempts.objects.take(limits):
            self.retry_after = math.ceil(wait.total_seconds())
            logger.warning("Sign-in refused for %s: too many wrong passwords", who)
            raise ValidationError(_too_many(self.retry_after), "too_many")
        try:
            cleaned = super().clean()
        except ValidationError:
            logger.warning("Sign-in failed for %s", who)
            raise
        SignInAttempts.objects.give_back(limits)
        logger.info("Sign-in succeeded for %s", who)
        return cleaned


def _strangers_limits(username: str, address: IPv4Address | IPv6Address | None) -> list[Limit]:
    """The limits are the same for an unknown user, so that a refusal does not tell who exists."""
    network = str(address)
    if isinstance(address, IPv6Address):
        # One subscriber has a whole /64.
        network = str(ip_network((address, 64), strict=False))
    return [
        # This limit is stricter than the account's, so that one address cannot use that up.
        _limit(5, 3, "address and account", network, username),
        _limit(20, 1, "account", username),
        _limit(20, 1, "address", network),
    ]


def _limit(burst: int, minutes: int, *subject: str) -> Limit:
    key = salted_hmac(__name__, repr(subject), algorithm="sha256").hexdigest()
    return Limit(key, burst, timedelta(minutes=minutes))


def _address(request: HttpRequest) -> IPv4Address | IPv6Address | None:
    """`agentseek.web.proxies` has applied a trusted proxy's header, which may hold any text."""
    # Without an IPv6 zone, which may be any text too.
    return parsed_address(request.META.get("REMOTE_ADDR", "").partition("%")[0])


def _too_many(seconds: int) -> str:
    minutes = math.ceil(seconds / 60)
    return (
        f"Too many wrong passwords. Try again in {minutes} minute{'s' * (minutes > 1)}, or in a"
        " browser in which you have signed in before. On the server, “agentseek-api signinlink"
        " USERNAME” prints a link that need not wait."
    )
