"""How large a commit is, for stores that write several at once."""

from turnkeep.storage.contract import Commit


def characters_in(commit: Commit) -> int:
    bodies = (row.body for row in commit.rows)
    return sum(map(len, (commit.state, *commit.marks.values(), *commit.answers.values(), *bodies)))
