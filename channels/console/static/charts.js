// The overview's bar charts, and the same figures as a table.

import { element } from "./dom.js";
import { duration, timestamp } from "./time.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

// Each series is a field of the gateway's figures and its name. The first is drawn behind the others.
const CHARTS = [
  { title: "Turns", series: [["turns", "Turns"]], format: compact },
  { title: "Failures", series: [["failures", "Failures"]], format: compact },
  {
    title: "Latency",
    series: [
      ["p95", "95th percentile"],
      ["median", "Median"],
    ],
    format: duration,
  },
  { title: "Tokens", series: [["tokens", "Tokens"]], format: compact },
];

const shown = (value, format) => (value === undefined ? "–" : format(value));

/** Rows for `reconcile`. */
export function chartRows(traffic) {
  const version = JSON.stringify(traffic);
  return [
    ...CHARTS.map((chart) => ({ key: chart.title, version, draw: () => figure(chart, traffic) })),
    { key: "table", version, draw: () => table(traffic.steps) },
  ];
}

function figure({ title, series, format }, { steps, total }) {
  const highest = Math.max(...steps.map((step) => step[series[0][0]] ?? 0));
  const bar = (step, name) => {
    const node = element("span", { "data-series": name, hidden: !step[name] });
    node.style.setProperty("--share", `${(100 * (step[name] ?? 0)) / (highest || 1)}%`);
    return node;
  };
  const column = (step) => {
    const values = series.map(([name, label]) => `${label}: ${shown(step[name], format)}`);
    const hint = [timestamp(step.start).textContent, ...values].join("\n");
    return element(
      "span",
      { title: hint },
      series.map(([name]) => bar(step, name)),
    );
  };
  const sum = ([name, label]) => [
    element("strong", {}, shown(total[name], format)),
    series.length > 1 && element("span.legend", { "data-series": name }, label),
  ];

  return element(
    "figure.card.chart",
    {},
    element("figcaption", {}, element("h4", {}, title), series.toReversed().flatMap(sum)),
    element("p.axis", {}, highest ? format(highest) : "None"),
    element(
      "div.columns",
      { role: "img", "aria-label": `${title} over time. The table has the figures.` },
      steps.map(column),
    ),
    element("p.axis", {}, timestamp(steps[0].start), element("span", {}, "now")),
  );
}

function table(steps) {
  const columns = CHARTS.flatMap(({ series, format }) =>
    series.map(([name, label]) => ({ name, label, format })),
  );
  const row = (step) => {
    const cells = columns.map(({ name, format }) => element("td", {}, shown(step[name], format)));
    return element("tr", {}, element("th", { scope: "row" }, timestamp(step.start)), cells);
  };
  const headings = ["From", ...columns.map(({ label }) => label)].map((label) => element("th", {}, label));
  const body = steps.filter(({ turns, tokens }) => turns || tokens).reverse();

  return element(
    "details.fold",
    {},
    element("summary", {}, element("span.one-line", {}, "As a table")),
    element(
      "div.markdown",
      {},
      element(
        "table",
        { tabindex: 0 },
        element("thead", {}, element("tr", {}, headings)),
        element("tbody", {}, body.map(row)),
      ),
    ),
  );
}
