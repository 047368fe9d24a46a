"""`sessions.import`."""

import math
import os
from typing import TYPE_CHECKING

import trio
from attrs import asdict

from turnkeep.actors.contracts.refusal import Refused
from turnkeep.channels.control.protocol import events, methods, results
from turnkeep.channels.control.server.peer import Peer

if TYPE_CHECKING:
    from turnkeep.actors.transcripts.importer import Progress

PROGRESS_SECONDS = 0.1


async def import_session(peer: Peer, request: methods.SessionsImport) -> results.Imported:
    from turnkeep.actors.transcripts.importer import import_transcript

    session = peer.session(request.key)
    if not os.path.isabs(request.path) or not request.path.isprintable():
        raise Refused("`path` must be an absolute path on the gateway's machine.")

    told_at = -math.inf

    def tell(progress: "Progress") -> None:
        nonlocal told_at
        if trio.current_time() - told_at >= PROGRESS_SECONDS or progress.done == progress.total:
            told_at = trio.current_time()
            peer.outlet.emit(events.ImportProgress(**asdict(progress)))

    report = await import_transcript(
        session, request.path, force=request.force, dry_run=request.dry_run, progress=tell
    )
    return results.Imported(**asdict(report))
