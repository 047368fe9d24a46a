// The one dialog. It stays open until its action has worked, so a refusal loses nothing that was typed.

import { button, byId, element, setText } from "./dom.js";

/** `submit` gets the fields' values by name, and may throw. */
export function ask({ title, text, fields = [], confirm, submit }) {
  const dialog = byId("dialog");
  const problem = element("p.problem", { role: "alert" });
  let isBusy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;

    isBusy = true;
    try {
      await submit(Object.fromEntries(new FormData(form)));
      if (form.isConnected) dialog.close();
    } catch (error) {
      setText(problem, error.message);
    }
    isBusy = false;
  }

  const form = element(
    "form",
    { onsubmit },
    element("h2", { id: "dialog-title" }, title),
    text && element("p.hint", {}, text),
    fields,
    problem,
    element("div.actions", {}, button("", "Cancel", closeDialog), element("button.primary", {}, confirm)),
  );
  dialog.replaceChildren(form);
  dialog.showModal();
  form.querySelector("input")?.select();
}

export function closeDialog() {
  byId("dialog").close();
}

export function field(label, selector, attributes, ...children) {
  const control = element(selector, { autocomplete: "off", ...attributes }, ...children);
  return element("label.field", {}, element("span", {}, label), control);
}
