// Numbers as people type them, and as they are shown.

const DECIMAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const THOUSANDS = /^[-+]?[1-9]\d{0,2},\d{3}$/;

/** The number, or NaN. A decimal comma is read too, unless it may mark thousands, as in 1,500. */
export function parse(text) {
  const plain = text.trim().replace("−", "-");
  const spelt = THOUSANDS.test(plain) ? plain : plain.replace(",", ".");
  return DECIMAL.test(spelt) && Number.isFinite(Number(spelt)) ? Number(spelt) : NaN;
}

export function format(value, digits = 5) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  return size !== 0 && (size < 1e-4 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

// An interval that is narrower than this shows only the rounding of exact data.
const MOST_DIGITS = 12;

/** At least `digits`, and more if two digits of the interval's width would not show, as near 2020. */
export function digitsFor(ends, digits) {
  if (!ends?.every(Number.isFinite)) return digits;
  const [low, high] = ends;
  const needed =
    Math.floor(Math.log10(Math.max(-low, high))) - Math.floor(Math.log10(high - low)) + 2;
  return needed > digits && needed <= MOST_DIGITS ? needed : digits;
}

/** An end that the data do not bound is null. */
export function formatInterval(ends, digits = 5, write = format) {
  if (!ends) return "–";
  const [low, high] = ends.map((end) =>
    end === null ? null : write(end, digitsFor(ends, digits)),
  );
  return `${low ?? "−∞"} to ${high ?? "∞"}`;
}

/** Unix seconds, in UTC. */
export function formatDate(seconds) {
  const date = new Date(1000 * Math.round(seconds ?? NaN));
  return date.toJSON()?.replace("T", " ").replace(".000Z", "") ?? format(seconds);
}

// Any smaller p-value says the same, and its digits rest on the far tail of an assumed distribution.
const SMALLEST_P = 1e-4;
export const formatP = (p) =>
  Number.isFinite(p) && p < SMALLEST_P ? `< ${SMALLEST_P}` : format(p, 2);
export const statedP = (p) => `p ${formatP(p).replace(/^(?!<)/, "= ")}`;

export const percent = (share) => `${format(100 * share, 10)}%`;
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
