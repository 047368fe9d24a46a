"""Libraries report a lack of file descriptors as a file that cannot be opened, or a server that is away."""

import errno
import os


def descriptor_shortage() -> str:
    """The cause and the remedy if no file can be opened now, or ""."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return f"{error.strerror}. Raise the gateway's limit (ulimit -n)."
    return ""
