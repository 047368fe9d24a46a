// Messages that the gateway has not confirmed. Each keeps its id, also across a reload, so it is stored once.

import { release, withContent } from "./attachments.js";
import { newId } from "./connection.js";
import { sleep } from "./pacing.js";
import { thisTab } from "./storage.js";

const RETRY_MILLISECONDS = 1000;
const OUT_OF_REACH = "The gateway was out of reach.";

const isCommand = ({ text }) => /^\s*\/\w+(\s|$)/.test(text);

// A command, or a reply in the agent's place, acts on what is open now. Only a person may send it later.
const isForNow = (message) => message.asAgent || isCommand(message);

/** Emits `change`. A message is `{id, key, text, attachments, asAgent, problem}`; with a problem, it was refused. */
export class Unsent extends EventTarget {
  #connection;
  #messages = thisTab.get("unsent") ?? [];
  #busy = new Set();

  constructor(connection) {
    super();
    this.#connection = connection;
    for (const message of this.#messages.filter(isForNow)) message.problem ||= "The page was reloaded.";
    for (const { key } of this.#messages) this.#flush(key);

    connection.on("disconnected", () => {
      for (const message of this.#messages.filter(isForNow)) message.problem ||= OUT_OF_REACH;
      this.#save();
    });
  }

  of(key) {
    return this.#messages.filter((message) => message.key === key);
  }

  add(key, text, attachments, repliesAsAgent) {
    const asAgent = repliesAsAgent && !isCommand({ text });
    const message = { id: newId(), key, text, attachments, asAgent };
    message.problem = isForNow(message) && !this.#connection.connected ? OUT_OF_REACH : "";
    this.#messages.push(message);
    this.#save();
    this.#flush(key);
  }

  retry(message) {
    message.problem = "";
    this.#save();
    this.#flush(message.key);
  }

  remove(message) {
    this.#messages = this.#messages.filter((other) => other !== message);
    this.#save();
  }

  /** One at a time for each session, because the gateway may take requests in any order. */
  async #flush(key) {
    if (this.#busy.has(key)) return;

    const next = () => this.of(key).find((message) => !message.problem);
    this.#busy.add(key);
    while (next()) await this.#send(next());
    this.#busy.delete(key);
  }

  async #send(message) {
    const { id, key, text, attachments, asAgent } = message;
    try {
      if (asAgent && attachments.length) throw new Error("A reply in the agent's place can only be text.");

      const files = await Promise.all(attachments.map(withContent));
      const params = { key, message: text, attachments: files, idempotencyKey: id, subscribe: false };
      const method = asAgent ? "sessions.reply" : "chat.send";
      await this.#connection[isForNow(message) ? "change" : "request"](method, params);
      attachments.forEach(release);
      this.remove(message);
    } catch (error) {
      // A full queue is for the user to deal with. Waiting on it would hold up their /stop.
      if (error.retryable && error.code !== "BUSY" && !isForNow(message)) return sleep(RETRY_MILLISECONDS);
      message.problem = error.message;
      this.#save();
    }
  }

  #save() {
    thisTab.keep("unsent", this.#messages.length ? this.#messages : null);
    this.dispatchEvent(new Event("change"));
  }
}
