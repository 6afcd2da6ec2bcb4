"""Identification of another library's classes without importing that library."""


def get_defining_class_name(instance: object, method: str, package: str) -> str:
    """Return the name of the class that defines `method`, or "" if that is not in `package`.

    Unlike `isinstance`, this does not accept a user's subclass that overrides `method`.
    """
    owner = next((cls for cls in type(instance).__mro__ if method in vars(cls)), object)
    return owner.__name__ if owner.__module__.startswith(f"{package}.") else ""
