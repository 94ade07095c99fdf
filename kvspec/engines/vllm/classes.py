"""Tells an engine's objects apart by the names of their classes, which not every release has to import."""


def is_a(thing: object, *names: str) -> bool:
    return any(cls.__name__ in names for cls in type(thing).__mro__)
