// Replies that are stored but have not reached their channel.

import { linkTo } from "./address.js";
import { button, element, icon } from "./dom.js";
import { report } from "./feedback.js";
import { timestamp } from "./time.js";

/** Rows for `reconcile`, from a session's status. */
export function deliveryRows({ sessionKey, delayed = [], undeliverable }, change) {
  const row = (reply, picture, fate) => ({
    key: `reply ${sessionKey} ${reply.seq} ${reply.channel}`,
    version: `${fate} ${reply.reason}`,
    draw: () => card(sessionKey, reply, picture, fate, change),
  });
  return [
    ...delayed.map((reply) => row(reply, "wait", "is waiting to be delivered")),
    ...undeliverable.map((reply) => row(reply, "alert", "could not be delivered")),
  ];
}

function card(session, { seq, channel, at, reason }, picture, fate, change) {
  const link = element("a", { href: linkTo({ session, at: seq }) }, `The reply for ${channel}`);
  const action = (label, method) => button("", label, () => change(method, { seq }).catch(report));
  return element(
    "section.trouble",
    {},
    icon(picture),
    element("p", {}, link, ` ${fate} (`, timestamp(at), `): ${reason}`),
    element(
      "div.actions.writes",
      {},
      action("Try again", "replies.retry"),
      action("Dismiss", "replies.dismiss"),
    ),
  );
}
