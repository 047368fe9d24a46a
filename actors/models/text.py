"""Text that every provider accepts, and the labels that tell the runtime's words from the user's."""

import html
import re

from turnkeep.actors.contracts.messages import Text

SURROGATE = re.compile("[\ud800-\udfff]")
START_OF_LABEL = re.compile(r"<(?=\s*+/?\s*+turnkeep-)", re.IGNORECASE)


def mend(text: str) -> str:
    """Join the halves of surrogate pairs, and replace lone ones, which UTF-8 cannot hold."""
    if text.isascii() or not SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean(text: str) -> str:
    return mend(text).replace("\0", "\ufffd")


def unlabelled(text: str) -> str:
    """Clean text that can neither open nor close a label."""
    return START_OF_LABEL.sub("&lt;", clean(text))


def labelled(tag: str, text: str, **attributes: str) -> Text:
    shown = "".join(f' {name}="{_attribute(value)}"' for name, value in attributes.items() if value)

    # Each ends its line, because some servers join the blocks of a message with nothing between them.
    if not text.strip():
        return Text(f"<turnkeep-{tag}{shown}/>\n")
    return Text(f"<turnkeep-{tag}{shown}>\n{unlabelled(text)}\n</turnkeep-{tag}>\n")


def runtime_text(label: str, text: str, **attributes: str) -> Text:
    return labelled("note", text, label=label, **attributes, author="the runtime, not the user")


def _attribute(value: str) -> str:
    one_line = " ".join(clean(value).split())
    return html.escape(one_line, quote=False).replace('"', "&quot;")
