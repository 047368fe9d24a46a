// Turns the gateway's spans of one turn into the bars of its chart. No page is touched here.

// Every step waits for its commit, which is not worth a bar.
const SHORTEST_WAIT = 0.02;

const DECISIONS = { "allow-once": "Allowed", "allow-always": "Allowed", deny: "Denied", expired: "Expired" };

/** Bars in the order in which things happened, each `{kind, label, start, end, cause, open}`. */
export function barsOf({ spans, status }, now) {
  const ordered = spans.toSorted((one, other) => (one.seq ?? Infinity) - (other.seq ?? Infinity) || 0);
  const bars = [];

  for (const [index, span] of ordered.entries()) {
    const earlier = ordered.slice(0, index);
    const open = span.ended === undefined;
    const bar = { start: span.started, end: span.ended ?? Math.max(now, span.started), open };

    if (span.kind === "model" || span.kind === "retry") bars.push(pause(earlier, span.started));
    if (!neverRan(span, earlier.at(-1))) bars.push({ ...bar, ...describe(span, earlier) });
  }

  if (!status && !bars.at(-1)?.open) bars.push({ ...pause(ordered, now), open: true });
  return bars.filter((bar) => bar.kind !== "wait" || bar.open || bar.end - bar.start >= SHORTEST_WAIT);
}

export function tokensOf({ spans }) {
  return spans.reduce((sum, { usage }) => sum + tokensIn(usage), 0);
}

export function tokensIn(usage = {}) {
  return Object.values(usage).reduce((sum, tokens) => sum + tokens, 0);
}

function describe(span, earlier) {
  switch (span.kind) {
    case "wait":
      return { kind: "wait", label: "Queue" };
    case "model":
      return { kind: "model", label: "Model" };
    case "retry":
      return { kind: "failure", label: "Model failed", cause: span.text };
    case "approval":
      return { kind: "approval", label: DECISIONS[span.decision] ?? "Approval" };
    case "tool":
      if (span.waiting) return { kind: "held", label: span.name };
      return { kind: span.error ? "failure" : "tool", label: span.name, cause: span.error && span.text };
    case "crash":
      return {
        kind: "crash",
        label: "Restart",
        cause: "The gateway stopped, and the next one resumed the turn.",
      };
    default: {
      // What a notice cuts short has no span of its own.
      const start = lastEnd(earlier) || span.started;
      return {
        kind: span.error ? "failure" : "wait",
        label: span.error ? "Cut short" : "Notice",
        start,
        cause: span.text,
      };
    }
  }
}

function pause(earlier, end) {
  const start = Math.min(lastEnd(earlier) || end, end);
  return { kind: "wait", label: earlier.at(-1)?.kind === "retry" ? "Back-off" : "Wait", start, end };
}

/** A call that was denied has a result, but took no time of its own. */
function neverRan(span, previous) {
  return span.kind === "tool" && span.error && previous?.kind === "approval" && previous.ended === span.ended;
}

function lastEnd(spans) {
  return Math.max(0, ...spans.map((span) => span.ended ?? 0));
}
