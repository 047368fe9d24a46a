// Draws a tool call's arguments. They are never parsed whole: that would round large numbers and drop repeated names.

import { element } from "./dom.js";
import { visible } from "./text.js";

const TOKENS = /"[^"\\]*(?:\\[^][^"\\]*)*"?|\{\}|\[\]|[{}[\],:]|[ \t\r\n]+/g;

/** Only spaces between tokens change. */
export function indented(json) {
  let depth = 0;
  const newLine = (change) => `\n${"  ".repeat(Math.min(Math.max((depth += change), 0), 16))}`;

  return json.replace(TOKENS, (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    return token === ":" ? ": " : token.replace(/^\s+/, "");
  });
}

/** Each argument under its name, and a text with its own line breaks. Nothing is clipped or hidden. */
export function argumentList(json) {
  const pairs = pairsOf(json);
  if (!pairs.length) return element("pre", {}, visible(indented(json)));

  const row = ([name, value]) => [
    element("dt", {}, visible(name)),
    element("dd", {}, element("pre", {}, visible(value))),
  ];
  return element("dl.arguments", {}, pairs.flatMap(row));
}

/** For JSON that a person has written. A number is sent on with the digits that it had, or not at all. */
export function parseExactly(json) {
  const keepDigits = (_, value, context) => {
    if (typeof value !== "number") return value;
    if (JSON.rawJSON) return JSON.rawJSON(context.source);
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER) throw new Error(`this browser would round ${value}`);
    return value;
  };

  try {
    return JSON.parse(json, keepDigits);
  } catch (error) {
    throw new Error(`That cannot be sent as JSON: ${error.message}.`);
  }
}

/** The values on one line. The model's JSON may not parse. */
export function gist(json) {
  const pairs = pairsOf(json);
  return pairs.length || json === "{}" ? pairs.map(([, value]) => value).join(", ") : json;
}

/** Names and values, or none if it is not a JSON object. Indented, each starts a line with two spaces. */
function pairsOf(json) {
  try {
    JSON.parse(json);
    const members = /^\{\n {2}([^]*)\n\}$/.exec(indented(json))[1].split(/,\n {2}(?=")/);
    return members.map((member) => {
      const [name] = member.match(TOKENS);
      const value = member.slice(name.length + ": ".length).replaceAll("\n  ", "\n");
      return [JSON.parse(name), /^"[^"]/.test(value) ? JSON.parse(value) : value];
    });
  } catch {
    return [];
  }
}
