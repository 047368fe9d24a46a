// Builds the page from nodes. A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";

const listeners = new WeakMap();

export const byId = (id) => document.getElementById(id);

/** `element("p.note", {title: "Hint", onclick}, "text", node)`. Empty attributes and children are left out. */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);

  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") listen(node, { ...listeners.get(node), [name.slice(2)]: value });
    else if (value === true) node.setAttribute(name, "");
    else if (value !== false && value != null) node.setAttribute(name, value);
  }

  node.append(...children.flat().filter(Boolean));
  return node;
}

export function icon(name) {
  const image = document.createElementNS(SVG, "svg");
  image.setAttribute("class", "icon");
  image.setAttribute("aria-hidden", "true");
  image.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#icon-${name}`);
  return image;
}

/** The second click of a double click is ignored: it may be on another button, which has moved there. */
export function button(selector, label, action, attributes = {}) {
  const onclick = (click) => click.detail > 1 || action(click);
  return element(`button${selector}`, { type: "button", onclick, ...attributes }, label);
}

export function emptyState(title, explanation, wayOut) {
  return element("div.empty", {}, element("h3", {}, title), element("p", {}, explanation), wayOut);
}

/** Leaves equal text alone, so that a selection stays and a live region does not repeat itself. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** A node that is updated in place takes over the listeners of the one that was drawn for it. */
export function adoptListeners(node, from) {
  listen(node, listeners.get(from) ?? {});
}

export function notify(node, type) {
  dispatch({ type, currentTarget: node });
}

function listen(node, byType) {
  listeners.set(node, byType);
  for (const type of Object.keys(byType)) node.addEventListener(type, dispatch);
}

function dispatch(event) {
  listeners.get(event.currentTarget)?.[event.type]?.(event);
}
