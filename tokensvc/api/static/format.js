export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const DATE = { month: "short", day: "numeric" };
const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = new Intl.DateTimeFormat("en", DATE);
const OLD_DAY = new Intl.DateTimeFormat("en", { ...DATE, year: "numeric" });
const MOMENT = new Intl.DateTimeFormat("en", { ...DATE, ...TIME });
const OLD_MOMENT = new Intl.DateTimeFormat("en", { ...DATE, ...TIME, year: "numeric" });

export const whole = (value) => (value == null ? NONE : WHOLE.format(value));
export const compact = (value) => COMPACT.format(value);
export const percent = (share, digits = 1) => (share == null ? NONE : `${(100 * share).toFixed(digits)}%`);
export const signed = (value, format = whole) => (value > 0 ? "+" : value < 0 ? "−" : "") + format(Math.abs(value));
export const dollars = (amount) => (amount == null ? NONE : `$${amount.toFixed(amount > 0 && amount < 0.1 ? 3 : 2)}`);
export const factor = (value) => `×${value.toFixed(3)}`;
const isThisYear = (milliseconds) => new Date(milliseconds).getFullYear() === new Date().getFullYear();
export const day = (milliseconds) => (isThisYear(milliseconds) ? DAY : OLD_DAY).format(milliseconds);
export const moment = (milliseconds) => (isThisYear(milliseconds) ? MOMENT : OLD_MOMENT).format(milliseconds);
/** When a day such as `2025-03-04`, or one some days later, begins here. */
export function dateOf(text, daysLater = 0) {
  const [year, month, date] = text.split("-").map(Number);
  return new Date(year, month - 1, date + daysLater).getTime();
}
export const plural = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
