"""`backup` and `migrate`."""

from argparse import Namespace
from pathlib import Path

from attrs import asdict

from turnkeep.actors.contracts.secrets import passwords_in
from turnkeep.cli.output import counted, show_result
from turnkeep.config.loader import checked_store
from turnkeep.config.schema import Config
from turnkeep.storage import copies

# Both block the event loop, which has nothing else to do. Ctrl-C then stops the copy and rolls it back.


async def backup(config: Config, arguments: Namespace) -> None:
    copied = copies.backup(config.store, _location(config, arguments.file, "FILE"))
    _report(copied, arguments, f"The backup is {arguments.file}.")


async def migrate(config: Config, arguments: Namespace) -> None:
    source = _location(config, arguments.source, "SOURCE")
    target = _location(config, arguments.target, "TARGET")
    _report(copies.migrate(source, target), arguments, "Start the gateway on the new store.")


def _location(config: Config, typed: str, name: str) -> str:
    for password in passwords_in(typed):
        config.secrets.add(password)
    return checked_store(typed, Path.cwd(), name)


def _report(copied: copies.Copied, arguments: Namespace, ending: str) -> None:
    amount = f"{counted(copied.sessions, 'session')} with {counted(copied.entries, 'entry', 'entries')}"
    lines = [f"Copied and verified {amount}. {ending}"]
    if copied.damaged:
        lines = [f"Copied {amount}. The source is damaged, and so is the copy:", *copied.damaged]
        lines.append(f"Reset or delete each of these sessions. {ending}")
    fields = {name: value for name, value in asdict(copied).items() if name != "damaged" or value}
    show_result(arguments.json, fields, "\n".join(lines))
