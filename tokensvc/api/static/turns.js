// A conversation's plots: what filled each turn, and under it the share that came from the cache.

import { chart, cross, line, linearScale } from "./chart.js";
import { svg } from "./dom.js";
import { compact, moment, percent, whole } from "./format.js";
import { card, legend } from "./parts.js";

// From the bottom up, so that what stays the same lies under what grows.
export const LAYERS = {
  overhead: "Overhead",
  system: "System text",
  tools: "Tools",
  messages: "History",
  media: "Media",
};
// A limit further above the largest turn than this would flatten the plot.
const FARTHEST_LIMIT = 5;
const MIN_SLOTS = 12;
const CACHE_PLOT_HEIGHT = 150;

export const SIDE_CALLS = { summary: "for a summary", upkeep: "for upkeep" };

/** What a log leaves out is counted by the gateway all the same, and is then in the overhead. */
export const layerName = (layer, turn) =>
  layer === "overhead" && (turn.partial || !turn.breakdown) ? "Not shown" : LAYERS[layer];

export function unknownLayers({ breakdown, partial }) {
  if (!breakdown) return Object.keys(LAYERS);
  return partial ? ["system", "tools"].filter((layer) => !breakdown[layer]) : [];
}

export const sizeOf = (turn) => turn.prompt_tokens ?? turn.predicted ?? 0;

export const cachedShare = (turn) =>
  turn.cache_read_tokens == null || !sizeOf(turn) ? null : Math.min(1, turn.cache_read_tokens / sizeOf(turn));

/** Each is `[layer, tokens]`. A report without its request shows nothing of what filled it. */
export function layersOf(turn) {
  const sizes = turn.breakdown ?? { overhead: sizeOf(turn) };
  return Object.keys(LAYERS).flatMap((layer) => (sizes[layer] > 0 ? [[layer, sizes[layer]]] : []));
}

function describe(turn) {
  const share = cachedShare(turn);
  return [
    `Turn ${turn.number}, ${moment(turn.at)}: ${turn.prompt_tokens ? "" : "about "}${whole(sizeOf(turn))} tokens`,
    ...layersOf(turn).map(([layer, tokens]) => `${layerName(layer, turn)}: ${whole(tokens)}`),
    ...(turn.side_call ? [`A call ${SIDE_CALLS[turn.side_call] ?? "on the side"}`] : []),
    ...(turn.fitted ? [`Fitted by the proxy, from about ${whole(turn.fitted.tokens_before)} tokens`] : []),
    ...(share == null ? [] : [`From the cache: ${percent(share, 0)}`]),
  ].join("\n");
}

export function turnPlots(turns) {
  const first = turns[0].number;
  const scale = linearScale(first - 0.5, first + Math.max(turns.length, MIN_SLOTS) - 0.5);
  const x = {
    ...scale,
    title: "Turn",
    format: whole,
    ticks: scale.ticks.filter((tick) => tick <= turns.at(-1).number),
  };
  const largest = Math.max(1, ...turns.map(sizeOf));
  const limits = turns.map((turn) => turn.max_input_tokens).filter(Boolean);
  const nearLimits = limits.filter((limit) => limit <= FARTHEST_LIMIT * largest);
  const hasCache = turns.some((turn) => cachedShare(turn) != null);
  const has = (key) => turns.some((turn) => turn[key]);
  const keys = [
    ...Object.keys(LAYERS).flatMap((layer) => {
      const holder = turns.find((turn) => layersOf(turn).some(([own]) => own === layer));
      return holder ? [[layer, layerName(layer, holder)]] : [];
    }),
    nearLimits.length && ["ceiling", "Limit"],
    has("shortened") && ["shortened", "Summary or cut"],
    has("refused") && ["refusal", "Refused"],
    has("miss") && ["miss", "Cache miss"],
  ];
  return card(
    "Turn by turn",
    limits.length > 0 && !nearLimits.length && `The limit of ${whole(limits.at(-1))} tokens is far above this plot.`,
    windowPlot(turns, hasCache ? { ...x, title: "" } : x, 1.1 * Math.max(largest, ...nearLimits)),
    hasCache && cachePlot(turns, x),
    legend(keys.filter(Boolean)),
  );
}

function windowPlot(turns, x, most) {
  const y = { title: "Prompt tokens", format: compact, ...linearScale(0, most) };
  return chart(`What filled each of ${turns.length} turns`, x, y, (at, { top, bottom }) => {
    const stack = (turn) => {
      const layers = layersOf(turn);
      const below = (index) => layers.slice(0, index).reduce((sum, [, tokens]) => sum + tokens, 0);
      const pieces = layers.map(([layer], index) => column(layer, at, turn, below(index), below(index + 1)));
      return svg(
        "g",
        { class: turn.refused || turn.side_call ? "turn apart" : "turn" },
        svg("title", null, describe(turn)),
        pieces,
      );
    };
    const above = (turn) => {
      const [across, up] = at(turn.number, sizeOf(turn));
      return [across, up - 9];
    };
    const ceiling = turns.flatMap(({ number, max_input_tokens: limit }) =>
      limit ? [at(number - 0.5, limit), at(number + 0.5, limit)] : [],
    );
    const cut = (turn) => {
      const [across] = at(turn.number - 0.5, 0);
      return svg("path", { class: "shortened", d: `M${across} ${top}V${bottom}` });
    };
    return [
      turns.map(stack),
      line("ceiling", ceiling),
      turns.filter((turn) => turn.shortened).map(cut),
      turns.filter((turn) => turn.refused).map((turn) => cross("refusal", above(turn), "Refused as too long")),
      turns.filter((turn) => turn.miss).map((turn) => missMark(above(turn), turn)),
    ];
  });
}

function cachePlot(turns, x) {
  const y = {
    title: "Read from the cache",
    format: (tick) => percent(tick, 0),
    share: (value) => value,
    ticks: [0, 0.5, 1],
  };
  const counted = turns.filter((turn) => cachedShare(turn) != null);
  const marks = (at) =>
    counted.map((turn) =>
      svg(
        "g",
        null,
        svg("title", null, describe(turn)),
        column("grid missed", at, turn, cachedShare(turn), 1),
        column("cached", at, turn, 0, cachedShare(turn)),
        turn.miss && missMark(at(turn.number, Math.min(1, cachedShare(turn) + 0.12)), turn),
      ),
    );
  return chart("The share of each turn that was read from the cache", x, y, marks, CACHE_PLOT_HEIGHT);
}

function column(kind, at, { number }, from, to) {
  const [[left, top], [right, bottom]] = [at(number - 0.5, to), at(number + 0.5, from)];
  const gap = right - left > 5 ? 0.08 * (right - left) : 0;
  return svg("rect", { class: kind, x: left + gap, y: top, width: right - left - 2 * gap, height: bottom - top });
}

const missMark = ([x, y], { miss }) =>
  svg(
    "polygon",
    { class: "miss", points: `${x - 5},${y - 4} ${x + 5},${y - 4} ${x},${y + 5}` },
    svg("title", null, miss.evidence),
  );
