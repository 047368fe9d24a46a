// The class under the AI SDK's useChat, driven by JSON lines.
// It prints each text that it would show, and the chat's state when a command has ended.

import { createInterface } from "node:readline";
import { AbstractChat, DefaultChatTransport, validateUIMessages } from "ai";
import { lastAssistantMessageIsCompleteWithApprovalResponses as isAnswered } from "ai";

const print = (value) => console.log(JSON.stringify(value));

class Chat extends AbstractChat {}

function open({ id, url, token }) {
  const state = {
    status: "ready",
    messages: [],
    snapshot: structuredClone,
    popMessage: () => state.messages.pop(),
    pushMessage: (message) => state.replaceMessage(state.messages.length, message),
    replaceMessage(index, message) {
      state.messages[index] = structuredClone(message);
      if (message.role === "assistant") print({ shown: message.parts.map((part) => part.text ?? "").join("") });
    },
  };
  const headers = { Authorization: `Bearer ${token}` };
  const transport = new DefaultChatTransport({ api: `${url}/api/chat`, headers });
  chat = new Chat({ id, state, transport });
}

async function approve({ approved }) {
  for (const part of chat.lastMessage.parts.filter((part) => part.state === "approval-requested")) {
    await chat.addToolApprovalResponse({ id: part.approval.id, approved, reason: "Because." });
  }
  if (!isAnswered(chat)) throw new Error("useChat would not send these answers by itself.");
  await chat.sendMessage();
}

let chat;
const commands = {
  open,
  approve,
  move: ({ url }) => (chat.transport.api = `${url}/api/chat`),
  send: (message) => chat.sendMessage(message),
  resume: () => chat.resumeStream(),
  regenerate: () => chat.regenerate(),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, options] = JSON.parse(line);
  await commands[name](options);
  if (chat.messages.length > 0) await validateUIMessages({ messages: chat.messages });
  print({ status: chat.status, error: chat.error?.message ?? null, messages: chat.messages });
}
