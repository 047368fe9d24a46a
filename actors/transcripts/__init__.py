"""Import and export: a session's history to and from the transcripts of pi and OpenClaw."""

from turnkeep.actors.transcripts.exporter import Format, export
from turnkeep.actors.transcripts.importer import (
    ImportReport,
    Progress,
    SessionImport,
    import_sessions,
    import_transcript,
)

__all__ = [
    "Format",
    "ImportReport",
    "Progress",
    "SessionImport",
    "export",
    "import_sessions",
    "import_transcript",
]
