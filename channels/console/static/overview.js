// What needs a person now, across all sessions, and the charts beside it.

import { linkTo } from "./address.js";
import { chartRows } from "./charts.js";
import { byId, element, emptyState, setText } from "./dom.js";
import { reconcile } from "./lists.js";
import { requestRows, troubleCard, troubleRows } from "./needs.js";
import { keepReading, sleep } from "./pacing.js";
import { keyText } from "./sessions.js";

const ATTENTION_MILLISECONDS = 5000;
const BETWEEN_NEWS_MILLISECONDS = 1000;
const TRAFFIC_MILLISECONDS = 5000;

export class Overview {
  #connection;
  #readAttention;
  #readTraffic;

  constructor(connection) {
    this.#connection = connection;
    this.#readAttention = keepReading(() => this.#attention(), ATTENTION_MILLISECONDS);
    this.#readTraffic = keepReading(() => this.#traffic(), TRAFFIC_MILLISECONDS);

    let isPlanned = false;
    connection.on("sessions.changed", async () => {
      if (isPlanned || document.hidden) return;
      isPlanned = true;
      await sleep(BETWEEN_NEWS_MILLISECONDS);
      isPlanned = false;
      this.#readAttention();
    });
    connection.on("connected", () => this.refresh());
    byId("period").addEventListener("change", this.#readTraffic);
  }

  refresh() {
    if (byId("overview").hidden) reconcile(byId("needs"), []);
    this.#readAttention();
    this.#readTraffic();
  }

  /** Read also while a session is open, for the count in the sidebar. */
  async #attention() {
    const { sessions, hasMore, restingModels } = await this.#connection.request("overview.attention");

    // A subagent's approval is its parents' too. It is decided at the top, which tells those below.
    const relayed = ({ parent }, { id }) =>
      sessions.some((other) => other.sessionKey === parent && other.approvals.some((each) => each.id === id));
    const needs = sessions.flatMap((status) => {
      return this.#rowsOf({
        ...status,
        approvals: status.approvals.filter((each) => !relayed(status, each)),
      });
    });

    const rows = [...restingModels.map(restingRow), ...needs];
    const shown = rows.length ? rows : [{ key: null, draw: allIsWell }];
    reconcile(byId("needs"), byId("overview").hidden ? [] : shown);
    setText(byId("needs-count"), rows.length ? `${rows.length}${hasMore ? "+" : ""}` : "");
    byId("more-needs").hidden = !hasMore;
  }

  #rowsOf(status) {
    const key = status.sessionKey;
    const change = (method, params) => {
      return this.#connection.change(method, { key, ...params }).finally(this.#readAttention);
    };
    const heading = () => element("a", { href: linkTo({ session: key }) }, keyText(key));

    return [...troubleRows(status, change), ...requestRows(status, change)].map((row) => ({
      key: `${key} ${row.key}`,
      version: row.version,
      draw: () => element("div.need", {}, heading(), row.draw()),
    }));
  }

  async #traffic() {
    if (!byId("overview").offsetParent) return;

    const traffic = await this.#connection.request("overview.traffic", { period: byId("period").value });
    reconcile(byId("charts"), chartRows(traffic));
    byId("counting").hidden = !traffic.isPartial;
    if (traffic.isPartial && !document.hidden) this.#readTraffic();
  }
}

function restingRow(name) {
  const text = `The model ${name} keeps failing. It rests, and its fallback answers meanwhile.`;
  return { key: `model ${name}`, draw: () => element("div.need", {}, troubleCard(text)) };
}

function allIsWell() {
  return emptyState("Nothing needs you", "Approvals, waits, paused sessions and stuck replies appear here.");
}
