// The objective by iteration: its height above the lowest value, on a log scale, where progress shows.

import { $ } from "./dom.js";
import { counted, format } from "./numbers.js";

const HEIGHT = 170;
const MARGIN = { left: 64, right: 20, top: 10, bottom: 40 };
// Differences in the last digits are rounding, not progress.
const ROUNDING = 1e-13;

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

/** Whole numbers from `first` to `last`, at a round step that gives at most six. */
function ticks(first, last) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10((last - first) / 5)));
  const step = [1, 2, 5, 10]
    .map((factor) => factor * power)
    .find((size) => (last - first) / size <= 5);
  const start = Math.ceil(first / step) * step;
  return Array.from(
    { length: Math.floor((last - start) / step) + 1 },
    (_, index) => start + index * step,
  );
}

export function drawConvergence(fit) {
  const history = fit?.history?.filter((value) => value !== null) ?? [];
  $("convergence").hidden = history.length < 2 || !fit.iterations;
  if ($("convergence").hidden || !$("convergence").open) return;

  const lowest = Math.min(...history);
  const powers = history.map((value) =>
    Math.log10(value - lowest > ROUNDING * lowest ? value - lowest : 0),
  );
  const finite = powers.filter(Number.isFinite);
  const top = finite.length ? Math.ceil(Math.max(...finite)) : 0;
  const bottom = Math.floor(Math.min(top, ...finite)) - 1;

  const width = $("convergence").clientWidth;
  const [left, right, floor] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const across = (share) => left + share * (right - left);
  const down = (power) =>
    floor - ((Math.max(power, bottom) - bottom) / (top - bottom)) * (floor - MARGIN.top);
  const label = (x, y, anchor, text, more) =>
    shape("text", { x, y, "text-anchor": anchor, ...more }, text);
  const points = powers.map(
    (power, index) => `${across(index / (powers.length - 1))},${down(power)}`,
  );

  $("history").setAttribute("viewBox", `0 0 ${width} ${HEIGHT}`);
  $("history").replaceChildren(
    shape("path", { class: "axis", d: `M${left},${MARGIN.top}V${floor}H${right}` }),
    ...ticks(bottom, top).map((power) =>
      label(left - 6, down(power) + 4, "end", format(10 ** power)),
    ),
    ...ticks(0, fit.iterations).map((step) =>
      label(across(step / fit.iterations), floor + 16, "middle", format(step)),
    ),
    label(across(0.5), HEIGHT - 4, "middle", "Iteration"),
    label(-floor / 2, 11, "middle", "Above the lowest", { transform: "rotate(-90)" }),
    shape("polyline", { points: points.join(" ") }),
  );
  $("convergence-text").textContent =
    `The objective went from ${format(history[0], 7)} to ${format(history.at(-1), 7)} ` +
    `in ${counted(fit.iterations, "iteration")}.`;
}
