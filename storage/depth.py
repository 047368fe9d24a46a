"""The depth of a JSON value, which is bounded wherever one comes in."""


def nests_deeper(value: object, levels: int) -> bool:
    """Looks no further down than `levels`, so a value that holds itself is simply too deep."""
    if not isinstance(value, dict | list | tuple):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(nests_deeper(item, levels - 1) for item in items)
