// Draws a tool call with its result.

import { gist, indented } from "./arguments.js";
import { blocksOf, fold } from "./blocks.js";
import { element, icon } from "./dom.js";
import { clipped, codeBlock, preview, withoutTerminalCodes } from "./text.js";
import { duration } from "./time.js";

/**
 * Either may be missing: the result because it has not come, the call because it is on an earlier page.
 * `refusal` says why it never ran, if it did not.
 */
export function toolCall(call, result, refusal, conversation) {
  const [picture, tone, word] = refusal ? ["close", "warning", refusal] : outcomeOf(result);
  const heading = [
    icon(picture),
    element("strong", {}, call?.name ?? result.tool),
    element("code.one-line", {}, call ? preview(gist(call.arguments)) : ""),
    element(tone === "good" ? "span.unseen" : "span", {}, word),
    !refusal && result?.started && element("span", {}, duration(result.at - result.started)),
  ];
  const drawResult = (text) => codeBlock(withoutTerminalCodes(text), "Result");
  const inside = () => [
    call && clipped(indented(call.arguments), (text) => codeBlock(text, "Arguments")),
    ...(result ? blocksOf(result, drawResult, conversation) : []),
  ];
  return fold(heading, inside, tone);
}

function outcomeOf(result) {
  if (!result) return ["wait", "quiet", "no result yet"];
  return result.error ? ["alert", "bad", "failed"] : ["check", "good", "done"];
}
