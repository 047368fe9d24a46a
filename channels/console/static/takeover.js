// The card of a session in which a person answers in the agent's place.

import { button, element } from "./dom.js";
import { report } from "./feedback.js";
import { count } from "./text.js";

/** A row for `reconcile`. */
export function takeoverRow({ sessionKey, openTurns }, change) {
  const waiting = openTurns ? count(openTurns, "message waits", "messages wait") : "Nothing waits";
  const draw = () =>
    element(
      "section.request.takeover",
      {},
      element(
        "header",
        {},
        element("h3", {}, "A person has taken over"),
        element("span.hint", {}, `${waiting} for a reply`),
      ),
      button(".writes", "Hand back", () => change("sessions.resume").catch(report)),
    );
  return { key: `takeover ${sessionKey}`, version: openTurns, draw };
}
