// Shows a fit, a ranking of fits, and what is wrong with either.

import { $, element } from "./dom.js";

const WARNING_PLACES = { rows_dropped: "columns", unused_column: "columns", not_converged: "method" };

function format(value, digits = 5) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  return size !== 0 && (size < 1e-4 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

function fill(table, header, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  table.replaceChildren(
    element("thead", {}, row("th", header)),
    element("tbody", {}, ...rows.map((cells) => row("td", cells))),
  );
}

/** Put each note beside its cause, and link to it from the results, which may be far away. */
export function showNotes(status, kind, notes) {
  for (const place of document.querySelectorAll(".notes")) place.replaceChildren();
  for (const { message, place } of notes) {
    $(`${place}-notes`).append(element("p", { className: kind }, message));
  }
  const places = new Set(notes.map(({ place }) => place).filter((place) => place !== "output"));
  const link = (place) => element("a", { href: `#${place}-notes` }, `See the ${kind} on the ${place}.`);
  $("status").replaceChildren(status, ...[...places].map(link));
}

export function showFit(fit, confidence) {
  const { statistics, residual_norms: norms } = fit;
  const steps = `${fit.iterations} iteration${fit.iterations === 1 ? "" : "s"}`;
  const outcome = fit.converged ? "Converged" : `Stopped (${fit.stop_reason.replace("_", " ")})`;
  showNotes(
    fit.iterations ? `${outcome} after ${steps} of ${fit.method}.` : `Solved by ${fit.method}.`,
    "warning",
    fit.warnings.map(({ code, message }) => ({ message, place: WARNING_PLACES[code] ?? "model" })),
  );
  const quantities = { ...fit.parameters, ...fit.derived };
  fill(
    $("parameters"),
    ["Name", "Value", "Standard error", `${format(100 * (confidence ?? 0.95), 10)}% interval`, "p"],
    Object.entries(quantities).map(([name, { value, standard_error, interval, p_value }]) => [
      name,
      format(value, 6),
      format(standard_error, 3),
      interval ? interval.map((end) => (end === null ? "open" : format(end))).join(" to ") : "–",
      format(p_value, 2),
    ]),
  );
  $("equation").textContent = `y = ${fit.equation}`;
  const figures = {
    "Rows": String(statistics.n),
    "R²": format(statistics.r_squared),
    "RMSE": format(statistics.rmse),
    "AIC": format(statistics.aic),
    "l1 norm": format(norms.l1),
    "l2 norm": format(norms.l2),
    "l∞ norm": format(norms.linf),
  };
  $("statistics").replaceChildren(
    ...Object.entries(figures).map(([name, value]) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, value)),
    ),
  );
  showConvergence(fit.history?.filter((value) => value !== null) ?? [], steps);
}

/** The objective's distance from its lowest value, on a log scale, where progress stays visible. */
function showConvergence(history, steps) {
  $("convergence").hidden = history.length < 2;
  if (history.length < 2) return;
  const lowest = Math.min(...history);
  const range = Math.max(...history) - lowest || 1;
  // Differences in the last digits are rounding, not progress.
  const height = (value) => (value - lowest > 1e-13 * lowest ? value - lowest : 0);
  const decades = history.map((value) => -Math.log10(height(value) / range));
  const deepest = Math.ceil(Math.max(1, ...decades.filter(Number.isFinite))) + 1;
  const point = (depth, index) =>
    `${(100 * index) / (history.length - 1)},${100 * Math.min(depth / deepest, 1)}`;
  $("history").setAttribute("points", decades.map(point).join(" "));
  $("convergence-text").textContent =
    `The objective went from ${format(history[0], 7)} to ${format(history.at(-1), 7)} in ${steps}. ` +
    `The line is its height above the lowest value reached, over ${deepest} powers of ten.`;
}

/** `choose` is called with the model whose name is pressed. */
export function showRanking({ ranking, failed = [] }, choose) {
  $("comparison").hidden = !ranking;
  if (!ranking) return;
  const name = ({ type, degree }) => (degree === undefined ? type : `${type}, degree ${degree}`);
  fill(
    $("ranking"),
    ["Model", "AICc", "Weight", "R²", "Warnings"],
    ranking.map(({ model, aicc, weight, fit }) => [
      element("button", { type: "button", onclick: () => choose(model) }, name(model)),
      format(aicc),
      `${(100 * weight).toFixed(1)}%`,
      format(fit.statistics.r_squared),
      [...new Set(fit.warnings.map(({ code }) => code.replaceAll("_", " ")))].join(", "),
    ]),
  );
  $("failures").hidden = !failed.length;
  $("failed").replaceChildren(
    ...failed.map(({ model, error }) => element("li", {}, `${name(model)}: ${error.detail}`)),
  );
}

export function showPlot(picture, description) {
  URL.revokeObjectURL($("plot").src);
  $("plot").src = URL.createObjectURL(picture);
  $("plot").alt = description;
}
