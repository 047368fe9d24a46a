// The card of a tool call that waits for a person's decision.

import { argumentList } from "./arguments.js";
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
      choice("", "Deny", "deny"),
    ),
    element(
      "p.hint.writes",
      {},
      `“Until reset” allows every later call of ${tool} in the asking session, whatever its arguments.`,
    ),
  );
}
