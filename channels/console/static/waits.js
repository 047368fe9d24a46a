// The card of a tool call, or a loop's step, that waits for an answer from outside.

import { argumentList, parseExactly } from "./arguments.js";
import { ask, field } from "./dialog.js";
import { button, element } from "./dom.js";
import { ticking } from "./time.js";

const FORMS = { text: "Text", json: "JSON", error: "An error" };

/** A row for `reconcile`. */
export function waitRow(wait, change) {
  return { key: `wait ${wait.id}`, draw: () => card(wait, change) };
}

function card(wait, change) {
  const title = `${wait.name} waits for an answer${wait.background ? " in the background" : ""}`;
  return element(
    "section.request.wait",
    { "aria-label": title },
    element(
      "header",
      {},
      element("h3", {}, title),
      element("span.hint", {}, "Expires in ", ticking("until", wait.expires)),
    ),
    wait.arguments !== "{}" && argumentList(wait.arguments),
    element(
      "div.actions.writes",
      {},
      button(".primary", "Answer…", () => askForAnswer(wait, change)),
    ),
  );
}

function askForAnswer({ id, name }, change) {
  const options = Object.entries(FORMS).map(([value, label]) => element("option", { value }, label));
  ask({
    title: `Answer ${name}`,
    fields: [
      field("Answer", "textarea", { name: "answer", rows: 4, required: true }),
      field("Send it as", "select", { name: "form" }, options),
    ],
    confirm: "Send the answer",
    submit: ({ answer, form }) => {
      const value = form === "json" ? parseExactly(answer) : answer;
      return change("waits.complete", { id, value, error: form === "error" });
    },
  });
}
