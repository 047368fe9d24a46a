// The search box: it narrows the list of sessions by key, and finds messages in every generation.

import { linkTo } from "./address.js";
import { gist } from "./arguments.js";
import { byId, element, setText } from "./dom.js";
import { reconcile } from "./lists.js";
import { marked, patternOf } from "./marks.js";
import { sleep } from "./pacing.js";
import { keyText } from "./sessions.js";
import { count } from "./text.js";
import { ticking } from "./time.js";

const HITS = 50;
const TYPING_MILLISECONDS = 200;
const CHARACTERS_BEFORE = 30;
const EXCERPT_CHARACTERS = 110;

export function startSearch(connection, sessionList) {
  const box = byId("words");

  async function search() {
    const words = box.value.trim();
    const isStale = () => words !== box.value.trim();
    sessionList.filter(words);
    if (!words) return show("", []);

    await sleep(TYPING_MILLISECONDS);
    if (isStale()) return;

    try {
      const { hits } = await connection.request("sessions.search", { query: words, limit: HITS });
      const title = hits.length === HITS ? `The latest ${HITS} messages` : count(hits.length, "message");
      const rows = hits.map((hit) => row(hit, words));
      if (!isStale()) show(title, rows);
    } catch (error) {
      if (!isStale()) show(error.message, []);
    }
  }

  box.addEventListener("input", search);
  byId("search").addEventListener("submit", (event) => {
    event.preventDefault();
    byId("lists").querySelector("li a")?.focus();
  });
  addEventListener("keydown", (event) => {
    if (
      event.key !== "/" ||
      event.ctrlKey ||
      event.metaKey ||
      byId("dialog").open ||
      event.target.matches("input, textarea, select")
    )
      return;
    event.preventDefault();
    box.focus();
  });
}

function show(title, rows) {
  byId("found").hidden = !title;
  setText(byId("found-title"), title);
  reconcile(byId("hits"), rows);
}

function row({ sessionKey: session, message }, words) {
  const { generation, seq, at, text, content } = message;
  const calls = content.filter(({ type }) => type === "toolCall");
  const said = [text, ...calls.map((call) => `${call.name}: ${gist(call.arguments)}`)].join(" ");
  const link = () =>
    element(
      "a.listed",
      { href: linkTo({ session, generation, at: seq, find: words }) },
      element("strong", {}, keyText(session)),
      ticking("age", at),
      element("span.hint", {}, excerpt(said, patternOf(words))),
    );
  return { key: `${seq} ${session}`, version: words, draw: () => element("li", {}, link()) };
}

/** The text around the first of the words, with each of them marked. */
function excerpt(text, pattern) {
  const start = Math.max(text.search(pattern) - CHARACTERS_BEFORE, 0);
  const end = start + EXCERPT_CHARACTERS;
  return [start > 0 && "…", ...marked(text.slice(start, end), pattern), end < text.length && "…"];
}
