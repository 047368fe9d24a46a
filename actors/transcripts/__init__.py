"""Import and export: a session's history to and from the transcripts of pi and OpenClaw."""

from turnkeep.actors.transcripts.exporting import Format, export
from turnkeep.actors.transcripts.importing import (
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
