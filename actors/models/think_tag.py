"""Separates the reasoning that some servers leave at the start of a reply's text."""

from typing import Literal

OPENING, CLOSING = "<think>", "</think>"


class ThinkTag:
    """Takes the text in pieces, and returns for each the thinking and the answer that are now certain."""

    def __init__(self) -> None:
        self._place: Literal["before", "inside", "after", "answer"] = "before"
        self._space: list[str] = []
        self._held = ""

    def feed(self, piece: str) -> tuple[str, str]:
        text, self._held = self._held + piece, ""
        match self._place:
            case "before":
                return self._before(text)
            case "inside":
                return self._inside(text)
            case "after":
                return "", self._after(text)
        return "", text

    def finish(self) -> tuple[str, str]:
        """What was held back. A tag that was never closed holds only thinking."""
        rest = "".join(self._space) + self._held
        place, self._place, self._space, self._held = self._place, "answer", [], ""
        return (rest, "") if place == "inside" else ("", rest)

    def _before(self, text: str) -> tuple[str, str]:
        start = text.lstrip()
        if start.startswith(OPENING):
            self._place, self._space = "inside", []
            return self._inside(start.removeprefix(OPENING))

        self._space.append(text.removesuffix(start))
        self._held = start
        return ("", "") if OPENING.startswith(start) else self.finish()

    def _inside(self, text: str) -> tuple[str, str]:
        thinking, closed, answer = text.partition(CLOSING)
        if closed:
            return thinking, self._after(answer)

        starts = (CLOSING[:size] for size in range(1, len(CLOSING)))
        self._held = next(filter(text.endswith, starts), "")
        return text.removesuffix(self._held), ""

    def _after(self, text: str) -> str:
        answer = text.lstrip()
        self._place = "answer" if answer else "after"
        return answer
