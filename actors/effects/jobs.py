"""One background command."""

from turnkeep.actors.contracts.tool import ToolError
from turnkeep.actors.effects.scope import Scope, workspace_of
from turnkeep.actors.effects.tool_calls import emitter
from turnkeep.actors.session.jobs import CommandEnded, Job


async def run_command(scope: Scope, job: Job) -> CommandEnded:
    """The job's deadline is a rule's, which cancels this."""
    try:
        result = await scope.services.commands.run(
            job.task,
            session_key=scope.key,
            id=job.id,
            workspace=workspace_of(scope),
            timeout=None,
            on_output=emitter(scope, job.ticket, "", job.id),
        )
    except ToolError as error:
        return CommandEnded(job.ticket, "failed", str(error))

    text = f"Exit code: {result.exit_code}\nOutput:\n{result.output or '(none)'}"
    return CommandEnded(job.ticket, "finished" if result.exit_code == 0 else "failed", text)
