// What the page says of its own accord: to screen readers, and when an action fails.

import { button, byId, element, icon } from "./dom.js";

const KEPT_ANNOUNCEMENTS = 5;
const KEPT_ERRORS = 5;
const ERROR_MILLISECONDS = 12_000;

export function announce(text) {
  const region = byId("announcements");
  region.append(element("p", {}, text));
  if (region.children.length > KEPT_ANNOUNCEMENTS) region.firstChild.remove();
}

export function report(error) {
  const toast = element("div.toast", {}, icon("alert"), element("p", {}, error.message));
  toast.append(button(".plain", icon("close"), () => toast.remove(), { "aria-label": "Dismiss" }));
  const others = [...byId("errors").children].filter(({ textContent }) => textContent !== error.message);
  byId("errors").replaceChildren(...others.slice(1 - KEPT_ERRORS), toast);
  setTimeout(() => toast.remove(), ERROR_MILLISECONDS);
}
