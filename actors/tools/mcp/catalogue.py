"""What a server offers. Each tool is read by itself, so that one that is wrong costs no other."""

import logging
from typing import Any

import trio
from mcp import Client

from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.actors.contracts.text import cut
from turnkeep.actors.tools.mcp.server_log import Remarks
from turnkeep.actors.tools.mcp.translation import LONGEST_TEXT, Offer, offer_of
from turnkeep.actors.tools.mcp.transports import ServerFailure

MOST_TOOLS = 1000


class Catalogue:
    def __init__(self, server: str, remarks: Remarks, secrets: Secrets) -> None:
        self.offers: dict[str, Offer] = {}
        """By the server's own name for each tool."""
        self.instructions = ""

        self._server = server
        self._remarks = remarks
        self._secrets = secrets
        self._source: tuple[list[Any], str | None] | None = None
        self._pages: dict[str | None, list[Any]] = {}

    def take_page(self, cursor: str | None, page: dict[str, Any]) -> dict[str, Any]:
        """Keep a page of tools as it came, and return a plain one: the SDK refuses all for one fault."""
        if not isinstance(page.get("tools"), list):
            return page
        self._pages[cursor] = page["tools"]
        return page | {"tools": [_for_the_sdk(tool) for tool in page["tools"] if _name_of(tool) is not None]}

    async def refresh(self, client: Client) -> bool:
        """List the tools, and return whether anything is new."""
        source = (await self._list(client), client.instructions)
        if source == self._source:
            return False

        # Checking a schema takes milliseconds, and there may be a thousand.
        offers, notes = await trio.to_thread.run_sync(self._read, source[0], abandon_on_cancel=True)
        self.offers, self.instructions, self._source = offers, self._instructions(source[1] or ""), source
        for level, note in notes:
            self._remarks.once(level, note)
        self._mention_unused(client, source[0])
        return True

    async def _list(self, client: Client) -> list[Any]:
        listed: list[Any] = []
        cursor = None
        for _ in range(MOST_TOOLS):
            page = await client.list_tools(cursor=cursor)
            # The SDK drops, and logs, a tool whose arguments it cannot put in the headers that they ask for.
            kept = {None, *(tool.name for tool in page.tools)}
            listed += [tool for tool in self._pages.pop(cursor, ()) if _name_of(tool) in kept]
            cursor = page.next_cursor
            if not cursor or len(listed) > MOST_TOOLS:
                break
        if cursor or len(listed) > MOST_TOOLS:
            raise ServerFailure(f"it lists over {MOST_TOOLS:,} tools")
        return listed

    def _read(self, listed: list[Any]) -> tuple[dict[str, Offer], list[tuple[int, str]]]:
        offers: dict[str, Offer] = {}
        notes = []
        for tool in listed:
            if (name := _name_of(tool)) is None:
                notes.append((logging.WARNING, "lists a tool that has no name. It is left out."))
                continue
            if name in offers:
                notes.append((logging.WARNING, f"lists the tool {name!r} twice. The later one is used."))

            try:
                offers[name] = offer_of(self._server, tool, self._secrets)
            except ValueError as error:
                notes.append((logging.WARNING, f"has a tool {name!r} that is left out: {error}."))
            else:
                if changes := "; ".join(offers[name].changes):
                    notes.append((logging.WARNING, f"has a tool {name!r} that was mended: {changes}."))

        if any(offer.spec.name[0] in "0123456789-" for offer in offers.values()):
            notes.append((logging.WARNING, "needs a name that starts with a letter, if the model is Gemini."))
        return dict(sorted(offers.items())), notes

    def _instructions(self, given: str) -> str:
        text = self._secrets.scrub(given).strip()
        if len(text) > LONGEST_TEXT:
            self._remarks.once(
                logging.WARNING, f"has instructions that were cut to {LONGEST_TEXT:,} characters."
            )
        heading = f"The MCP server {self._server} says this about its tools:"
        return text and f"{heading}\n{cut(text, LONGEST_TEXT)}"

    def _mention_unused(self, client: Client, listed: list[Any]) -> None:
        has, fields = client.server_capabilities, {key for tool in listed if _name_of(tool) for key in tool}
        offered = {
            "prompts": has.prompts is not None,
            "resources": has.resources is not None,
            "output schemas": "outputSchema" in fields,
            "icons": "icons" in fields,
        }
        if unused := ", ".join(name for name, is_offered in offered.items() if is_offered):
            self._remarks.once(logging.INFO, f"also offers these, which are not used: {unused}.")


def _name_of(tool: object) -> str | None:
    match tool:
        case {"name": str(name)}:
            return name
    return None


def _for_the_sdk(tool: dict[str, Any]) -> dict[str, Any]:
    """It needs only the properties, for those that are to be sent as HTTP headers too."""
    properties = {}
    match tool:
        case {"inputSchema": {"properties": dict(given)}}:
            properties = {key: value for key, value in given.items() if isinstance(value, dict)}
    return {"name": tool["name"], "inputSchema": {"type": "object", "properties": properties}}
