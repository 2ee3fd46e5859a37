// Text in the service's formula syntax.

import { format } from "./numbers.js";

const PLAIN_NAME = /^[a-z_]\w*(\[[^\]`]*\])?$/i;
const TOKEN = /`[^`]*`|\*\*|[\p{L}_][\p{L}\p{N}_]*|(\d+\.?\d*(e[-+]?\d+)?)/gu;

/** A formula whose numbers have six digits. A whole part keeps all its own, as a date's must. */
export function rounded(equation) {
  return equation.replace(TOKEN, (token, number, exponent) => {
    if (!number) return token === "**" ? "^" : token;
    return Number(number) >= 1e5 && !exponent
      ? Number(number).toFixed(0)
      : format(Number(number), 6);
  });
}

/** A name as a formula must write it: in backticks, unless it is a word or one such as ec50[A]. */
export const spelt = (name) => (PLAIN_NAME.test(name) ? name : `\`${name.replaceAll("`", "``")}\``);
