// Scales, axes and marks for SVG plots. A scale has `share`, which maps a value into 0..1, and `ticks`.

import { fill, html, svg } from "./dom.js";

const HEIGHT = 320;
const MARGIN = { top: 24, right: 14, bottom: 44, left: 52 };

const stretched = (bend, least, most) => (value) => (bend(value) - bend(least)) / (bend(most) - bend(least));

export function linearScale(least, most) {
  const power = 10 ** Math.floor(Math.log10((most - least) / 5));
  const step = Math.max(
    1,
    [1, 2, 5, 10].map((each) => each * power).find((each) => (most - least) / each <= 6),
  );
  const ticks = [];
  for (let tick = Math.ceil(least / step) * step; tick <= most; tick += step) ticks.push(tick + 0);
  return { share: stretched((value) => value, least, most), ticks };
}

export function logScale(least, most) {
  const steps = most / least > 300 ? [1] : [1, 3];
  const ticks = Array.from({ length: 10 }, (_, power) => steps.map((step) => step * 10 ** power)).flat();
  return { share: stretched(Math.log, least, most), ticks: ticks.filter((tick) => tick >= least && tick <= most) };
}

/** Linear near zero and logarithmic beyond, so that an error of 1% shows beside one of 90%. */
export function errorScale(least, most) {
  const sizes = most - least > 0.4 ? [0.02, 0.1, 0.3, 1, 10, 100] : [0.01, 0.02, 0.05, 0.1, 0.2];
  const ticks = [0, ...sizes, ...sizes.map((size) => -size)].filter((tick) => tick >= least && tick <= most);
  return { share: stretched((value) => Math.asinh(value / 0.02), least, most), ticks };
}

export const line = (kind, points) => svg("polyline", { class: kind, points: points.join(" ") });

export const dot = (kind, [cx, cy], title) => svg("circle", { class: kind, cx, cy, r: 3.2 }, svg("title", null, title));

export const cross = (kind, [x, y], title) =>
  svg("path", { class: kind, d: `M${x - 4} ${y - 4}l8 8m0 -8l-8 8` }, svg("title", null, title));

/**
 * An axis is a scale with a `title` and a `format`. `marks` gets a function from values to pixels, and the frame.
 * The plot is drawn again when its width changes, so that its text keeps one size.
 */
export function chart(label, x, y, marks, height = HEIGHT) {
  const holder = html("div", { class: "chart", style: { height: `${height}px` } });
  new ResizeObserver(
    ([
      {
        contentRect: { width },
      },
    ]) => width && fill(holder, draw(width, height, label, x, y, marks)),
  ).observe(holder);
  return holder;
}

function draw(width, height, label, x, y, marks) {
  const frame = { left: MARGIN.left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom };
  const { left, right, top, bottom } = frame;
  const across = (value) => left + x.share(value) * (right - left);
  const up = (value) => bottom - y.share(value) * (bottom - top);
  const text = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);
  const area = { x: left, y: 0, width: right - left, height: bottom };
  return svg(
    "svg",
    { width, height, role: "img", "aria-label": label },
    y.ticks.map((tick) => [
      line("grid", [
        [left, up(tick)],
        [right, up(tick)],
      ]),
      text(left - 8, up(tick) + 4, "end", y.format(tick)),
    ]),
    x.ticks.map((tick) => [
      line("axis", [
        [across(tick), bottom],
        [across(tick), bottom + 4],
      ]),
      text(across(tick), bottom + 18, "middle", x.format(tick)),
    ]),
    line("axis", [
      [left, bottom],
      [right, bottom],
    ]),
    text((left + right) / 2, height - 6, "middle", x.title),
    text(0, 11, "start", y.title),
    // A nested viewport clips the lines that run past the axes.
    svg(
      "svg",
      { ...area, viewBox: Object.values(area).join(" ") },
      marks((a, b) => [across(a), up(b)], frame),
    ),
  );
}
