// The card of a tool call that waits for a person's decision.

import { argumentList, indented, parseExactly } from "./arguments.js";
import { ask, field } from "./dialog.js";
import { button, element } from "./dom.js";
import { report } from "./feedback.js";
import { ticking } from "./time.js";

/** A row for `reconcile`. `change` sends a change to the session `key`. */
export function approvalRow(approval, key, change) {
  return { key: `approval ${approval.id}`, draw: () => card(approval, key, change) };
}

function card(approval, key, change) {
  const { id, tool, sessionKey, expires } = approval;
  const title = `${sessionKey === key ? "The agent" : "A subagent"} asks to use ${tool}`;
  const resolve = (decision, more) => change("approvals.resolve", { id, decision, ...more });
  const choice = (style, label, decision) => button(style, label, () => resolve(decision).catch(report));

  return element(
    "section.request.approval",
    { "aria-label": title },
    element(
      "header",
      {},
      element("h3", {}, title),
      element("span.hint", {}, "Expires in ", ticking("until", expires)),
    ),
    argumentList(approval.arguments),
    element(
      "div.actions.writes",
      {},
      choice(".primary", "Allow once", "allow-once"),
      choice("", "Allow until reset", "allow-always"),
      button("", "Edit…", () => askForArguments(approval, resolve)),
      choice("", "Deny", "deny"),
      button("", "Deny with a reason…", () => askForReason(approval, resolve)),
    ),
    element(
      "p.hint.writes",
      {},
      `“Until reset” allows every later call of ${tool} in the asking session, whatever its arguments.`,
    ),
  );
}

function askForArguments(approval, resolve) {
  const editing = { name: "json", rows: 10, required: true, spellcheck: "false", autocapitalize: "off" };
  ask({
    title: `Edit the call of ${approval.tool}`,
    text: "It runs once with these arguments, and the agent is told of the change.",
    fields: [field("Arguments, as JSON", "textarea.json", editing, indented(approval.arguments))],
    confirm: "Allow with these",
    submit: ({ json }) => {
      // The gateway would read a null as "no change".
      if (!json.trimStart().startsWith("{")) throw new Error("The arguments must be a JSON object.");
      return resolve("allow-once", { arguments: parseExactly(json) });
    },
  });
}

function askForReason({ tool }, resolve) {
  ask({
    title: `Deny the call of ${tool}`,
    text: "The agent reads the reason.",
    fields: [field("Reason", "textarea", { name: "reason", rows: 3, required: true })],
    confirm: "Deny the call",
    submit: ({ reason }) => resolve("deny", { reason }),
  });
}
