// Marks the words that were searched for.

import { element } from "./dom.js";

const MOST_MARKS = 200;

/** It has one group, so splitting by it keeps the matches. */
export function patternOf(words) {
  const terms = words.match(/[\p{L}\p{N}\p{M}]+/gu) ?? ["(?!)"];
  return new RegExp(`(${terms.join("|")})`, "iu");
}

export function marked(text, pattern) {
  const parts = text.split(pattern, 2 * MOST_MARKS);
  const rest = text.slice(parts.join("").length);
  return [...parts.map((part, index) => (index % 2 ? element("mark", {}, part) : part)), rest];
}

/** Marks them in what a row of the chat says, and returns the first mark of the longest word, or null. */
export function markWithin(row, words) {
  const pattern = patternOf(words);
  for (const showAll of row.querySelectorAll(".clipped > button")) showAll.click();

  const texts = [];
  const walker = document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) texts.push(walker.currentNode);

  for (const text of texts) {
    const isLabel = text.parentElement.closest("mark, summary, footer, figcaption");
    if (!isLabel && pattern.test(text.data)) text.replaceWith(...marked(text.data, pattern));
  }
  const longer = (best, mark) => (mark.textContent.length > (best?.textContent.length ?? 0) ? mark : best);
  return [...row.querySelectorAll("mark")].reduce(longer, null);
}
