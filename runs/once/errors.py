class OnceError(Exception):
    """The call was not made, or was undone, because it could not be kept from happening twice."""


def other_arguments(function: str) -> OnceError:
    return OnceError(
        f"{function} has run here already, with other arguments. Make a value that changes, such"
        " as a time or a random id, inside the function or in an earlier node."
    )
