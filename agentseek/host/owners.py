"""What belongs to a Django user."""

from typing import TYPE_CHECKING

from agentseek.core.users import User
from agentseek.store.namespaces import home_of

if TYPE_CHECKING:
    from django.contrib.auth.base_user import AbstractBaseUser


def user_namespace(user: "AbstractBaseUser | User | str") -> tuple[str, str]:
    """Where `session_auth` keeps a user's store items. `user` may be an identity."""
    identity = user.identity if isinstance(user, User) else getattr(user, "pk", user)
    return home_of(str(identity))
