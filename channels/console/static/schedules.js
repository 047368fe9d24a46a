// A session's schedules, and the dialog that adds one.

import { ask, field } from "./dialog.js";
import { button, element } from "./dom.js";
import { report } from "./feedback.js";
import { preview } from "./text.js";
import { exactly, secondsIn, timestamp } from "./time.js";

/** Rows for `reconcile`. */
export function scheduleRows(schedules, change) {
  return schedules.map((schedule) => ({
    key: schedule.id,
    version: schedule.nextAt,
    draw: () => card(schedule, change),
  }));
}

function card({ id, message, nextAt, every, cron, timezone }, change) {
  const rule = cron ? `${cron} ${timezone ?? ""}` : every ? `Every ${exactly(every)}` : "Once";
  return element(
    "article.card.schedule",
    {},
    element("p", {}, preview(message, 300)),
    element("p.hint", {}, rule, " · next at ", timestamp(nextAt)),
    button(".writes", "Remove", () => change("schedules.remove", { id }).catch(report), {
      "aria-label": `Remove the schedule “${preview(message, 40)}”`,
    }),
  );
}

export function askForSchedule(change) {
  const { timeZone } = new Intl.DateTimeFormat().resolvedOptions();
  const submit = ({ message, at, every, cron }) => {
    if ([at, every, cron].filter(Boolean).length !== 1) throw new Error("Fill in one of the three times.");
    if (at) return change("schedules.add", { message, at: new Date(at).getTime() / 1000 });
    if (every) return change("schedules.add", { message, every: secondsIn(every) });
    return change("schedules.add", { message, cron, timezone: timeZone });
  };

  ask({
    title: "Add a schedule",
    text: `The agent gets the message at each time. Fill in one of the three. Times are in ${timeZone}.`,
    fields: [
      field("Message", "textarea", { name: "message", rows: 2, required: true }),
      field("Once, at", "input", { name: "at", type: "datetime-local" }),
      field("Every", "input", { name: "every", placeholder: "1 h 30 min" }),
      field("Cron", "input", { name: "cron", placeholder: "0 9 * * 1-5" }),
    ],
    confirm: "Add",
    submit,
  });
}
