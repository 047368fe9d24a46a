"""How to install an optional dependency. It is here because every layer may import this one."""


def missing_extra(feature: str, extra: str) -> str:
    """turnkeep is on no package index, so the command names its checkout."""
    return f'{feature} needs the {extra} extra. In a checkout of turnkeep, run: pip install ".[{extra}]"'
