"""What django-ninja knows of an API's routes, and offers no public way to ask."""

from ninja import NinjaAPI

from agentseek.core.compat.parts import required

required("django-ninja", "ninja:NinjaAPI._get_bound_routers")


def authenticated_routes(api: NinjaAPI) -> set[tuple[str, str]]:
    """Each method and Django route that passes through the API's `auth`."""
    return {
        (method, str(pattern.pattern))
        for bound in api._get_bound_routers()
        for pattern, operation in zip(
            bound.urls_paths(bound.prefix),
            (operation for view in bound.path_operations.values() for operation in view.operations),
            strict=True,
        )
        for method in operation.methods
        if operation.auth_callbacks
    }
