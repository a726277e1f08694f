export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const MOMENT = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

export const whole = (value) => (value == null ? NONE : WHOLE.format(value));
export const compact = (value) => COMPACT.format(value);
export const percent = (share, digits = 1) => (share == null ? NONE : `${(100 * share).toFixed(digits)}%`);
export const signed = (value, format = whole) => (value > 0 ? "+" : value < 0 ? "−" : "") + format(Math.abs(value));
export const factor = (value) => `×${value.toFixed(3)}`;
export const day = (milliseconds) => DAY.format(milliseconds);
export const moment = (milliseconds) => MOMENT.format(milliseconds);
export const plural = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
