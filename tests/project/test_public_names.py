"""The public names are a promise. A name may be added here, and never taken away."""

from importlib import import_module

import pytest

PROMISED = {
    "turnkeep": """Channel DeliveryDelayed DeliveryRefused Delta File Image McpServer Message Model
        ModelError ModelReply ModelRequest Outcome Refused Reply Route Runtime Session Settings StoreError
        Text Thinking ToolCall ToolContext ToolError ToolOutput Turn Usage choose_model open_runtime tool""",
    "turnkeep.aio": "Channel Runtime Session Turn Watcher open_runtime",
    "turnkeep.client": "Client Session Turn connect events methods records results",
    "turnkeep.telegram": "TelegramChannel TelegramSettings",
    "turnkeep.testing": """ChannelConformance GuaranteeBroken Harness Hold ModelConformance ScriptedModel
        StoreConformance call crash_sweep open_harness stall""",
    "turnkeep.transcripts": "ImportReport export import_sessions import_transcript",
}


@pytest.mark.parametrize("name", PROMISED)
def test_a_module_offers_what_was_promised(name):
    module = import_module(name)
    assert sorted(module.__all__) == sorted(PROMISED[name].split())
    assert all(getattr(module, public) for public in module.__all__)
