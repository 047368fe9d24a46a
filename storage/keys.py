"""Keys and mark names as bytes, because a database's text type refuses NUL or lone surrogates.

The bytes sort as the text does.
"""


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")


def as_hex(text: str) -> str:
    return encode(text).hex()


def key_range(prefix: str, after: str | None = None) -> tuple[bytes, bytes]:
    """The bounds of the keys that have a prefix and follow `after`. Only the lower one is included."""
    start = encode(prefix)
    end = start + b"\xff"  # UTF-8 never holds this byte.
    if after is None:
        return start, end

    return max(start, encode(after) + b"\0"), end
