// A route's two plots.

import { chart, cross, dot, errorScale, line, linearScale, logScale } from "./chart.js";
import { svg } from "./dom.js";
import { compact, moment, percent, plural, signed, whole } from "./format.js";
import { card, legend } from "./parts.js";

// When the largest report is this many times the median, a linear axis would press most of them into a corner.
const WIDEST_LINEAR_RANGE = 8;
const NOTHING_TO_PLOT = "No recent report has both a request and a size.";

const hasSizes = (each) => each.raw > 0 && each.reported > 0;
const isSample = (each) => hasSizes(each) && each.predicted != null && !each.reason;

const describe = (each) =>
  `${moment(each.at)}: counted ${whole(each.raw)}, estimated ${whole(each.predicted)}, reported ${whole(each.reported)}`;

function sizeAxis(title, values, isWide) {
  const [least, most] = [Math.max(1, Math.min(...values)), Math.max(...values)];
  return { title, format: compact, ...(isWide ? logScale(least / 1.3, most * 1.3) : linearScale(0, most * 1.06)) };
}

export function fitPlot({ observations, fit }) {
  const title = "Reported against counted";
  const points = observations.filter(hasSizes);
  if (!points.length) return card(title, NOTHING_TO_PLOT);
  const counted = [...points, ...fit].map((each) => each.raw);
  const median = points.map((each) => each.raw).sort((a, b) => a - b)[points.length >> 1];
  const isWide = Math.max(...counted) > WIDEST_LINEAR_RANGE * median;
  const x = sizeAxis("Counted here, before correction", counted, isWide);
  const y = sizeAxis(
    "Reported tokens",
    [...counted, ...points.map((each) => each.reported), ...fit.map((each) => each.tokens)],
    isWide,
  );
  const outdated = new Set(
    observations.slice(
      0,
      Math.max(
        0,
        observations.findLastIndex((each) => each.drift),
      ),
    ),
  );
  const kindOf = (each) => {
    if (each.kind === "refusal") return "refusal";
    if (!each.accepted) return "aside";
    return outdated.has(each) ? "before" : "after";
  };

  const plot = chart(`${title}: ${points.length} reports, with the fit and its bound`, x, y, (at) => {
    const along = (key) => fit.map((each) => at(Math.max(1, each.raw), Math.max(1, each[key])));
    return [
      svg("polygon", { class: "band", points: [...along("estimate"), ...along("tokens").reverse()].join(" ") }),
      line("equal", along("raw")),
      line("bound", along("tokens")),
      line("fit", along("estimate")),
      points.map((each) =>
        (each.kind === "refusal" ? cross : dot)(kindOf(each), at(each.raw, each.reported), describe(each)),
      ),
    ];
  });
  const has = (kind) => points.some((each) => kindOf(each) === kind);
  const keys = [
    ["after", "Report"],
    ["before", "Before the drift"],
    ["aside", "Set aside"],
    ["refusal", "Refusal"],
  ].filter(([kind]) => has(kind));
  const lines = [
    ["fit", "Fit"],
    ["bound", "Bound"],
    ["equal", "No correction"],
  ];
  return card(
    title,
    "The fit and bound are today's, for a new request of plain text.",
    plot,
    legend([...keys, ...lines]),
  );
}

export function errorPlot({ observations }) {
  const title = "Error over time";
  // Reports come in bursts, and an import has one time for all, so they are spaced evenly.
  const numbered = observations.map((each, index) => ({ ...each, number: index + 1 }));
  const samples = numbered.filter(isSample);
  const refusals = numbered.filter((each) => each.kind === "refusal");
  const drifts = numbered.filter((each) => each.drift);
  if (!samples.length && !refusals.length) return card(title, NOTHING_TO_PLOT);

  const error = (each, key) => each[key] / each.reported - 1;
  const errors = samples.flatMap((each) => [error(each, "raw"), error(each, "predicted")]);
  const span = new Set([moment(numbered[0].at), moment(numbered.at(-1).at)]);
  const x = {
    title: `Last ${plural(numbered.length, "report")}, ${[...span].join(" to ")}`,
    format: whole,
    ...linearScale(0.5 - 0.01 * numbered.length, 1.01 * numbered.length + 0.5),
  };
  const y = {
    title: "Estimate against reported",
    format: (tick) => signed(tick, (size) => percent(size, 0)),
    ...errorScale(1.3 * Math.min(-0.02, ...errors), 1.3 * Math.max(0.02, ...errors)),
  };

  const label = `${title}: ${samples.length} samples, ${refusals.length} refusals, ${drifts.length} drifts`;
  const plot = chart(label, x, y, (at, { left, right, top, bottom }) => {
    const marker = (kind) => (each) => {
      const [across] = at(each.number, 0);
      return svg(
        "path",
        { class: kind, d: `M${across} ${top}V${bottom}` },
        svg("title", null, `${moment(each.at)}: ${kind}`),
      );
    };
    const dots = (kind, key) => samples.map((each) => dot(kind, at(each.number, error(each, key)), describe(each)));
    const [, zero] = at(1, 0);
    return [
      line("axis", [
        [left, zero],
        [right, zero],
      ]),
      refusals.map(marker("refused")),
      drifts.map(marker("drift")),
      dots("before", "raw"),
      dots("after", "predicted"),
    ];
  });
  const keys = [
    ["before", "Before correction"],
    ["after", "After"],
    drifts.length && ["drift", "Drift"],
    refusals.length && ["refused", "Refusal"],
  ];
  return card(
    title,
    "Each was predicted before it was learned from. Below zero is too low.",
    plot,
    legend(keys.filter(Boolean)),
  );
}
