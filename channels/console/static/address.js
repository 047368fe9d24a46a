// The URL's fragment says what is shown, so that links, reloading and the back button work.

/** `{session, view, generation, at, find}`. What is missing is "" or 0. */
export function currentPlace() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const number = (name) => (/^\d{1,15}$/.test(fields.get(name)) ? Number(fields.get(name)) : 0);
  return {
    session: fields.get("session") ?? "",
    view: fields.get("view") ?? "",
    generation: number("generation"),
    at: number("at"),
    find: fields.get("find") ?? "",
  };
}

export function linkTo(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}

export function goTo(place) {
  location.hash = linkTo(place);
}

/** Takes a token out of the fragment, and out of the tab's history with it. */
export function takeToken() {
  const fields = location.hash.slice(1).split("&");
  const field = fields.find((text) => text.startsWith("token="));
  if (field === undefined) return "";

  const rest = fields.filter((text) => !text.startsWith("token=")).join("&");
  history.replaceState(null, "", location.pathname + (rest && `#${rest}`));

  // In a token, a plus sign is itself.
  return new URLSearchParams(field.replaceAll("+", "%2B")).get("token");
}
