"""Import and export of pi and OpenClaw transcripts, for a program that embeds the runtime."""

from turnkeep.actors.transcripts import (
    ImportReport,
    Progress,
    SessionImport,
    export,
    import_sessions,
    import_transcript,
)

__all__ = ["ImportReport", "Progress", "SessionImport", "export", "import_sessions", "import_transcript"]
