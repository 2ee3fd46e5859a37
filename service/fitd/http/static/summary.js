// How a fit ended, its equation and statistics, and its picture.

import { $, copy, element, show } from "./dom.js";
import { rounded } from "./formulas.js";
import { counted, format, statedP } from "./numbers.js";

const TESTS = {
  chi_square: "χ² test",
  lack_of_fit: "Lack of fit",
  against_constant: "Against a constant",
};

export function statusOf(reply, fit) {
  if (reply.ranking)
    return `Best of ${counted(reply.ranking.length, "model")}: ${reply.ranking[0].model.type}.`;
  if (!fit) {
    const failed = reply.results.filter(({ error }) => error).length;
    const how = reply.joint ? "fitted together" : "fitted";
    const fitted = `${counted(reply.results.length - failed, "data set")} ${how}`;
    return failed ? `${fitted}, and ${failed} not.` : `${fitted}.`;
  }
  if (!fit.iterations) return `Solved by ${fit.method}.`;
  const outcome = fit.converged ? "Converged" : `Stopped (${fit.stop_reason.replace("_", " ")})`;
  return `${outcome} after ${counted(fit.iterations, "iteration")} of ${fit.method}.`;
}

/** `fit` may be a joint fit, which has no equation and tests only its sharing. */
export function drawSummary(fit) {
  $("summary").hidden = !fit;
  if (!fit) return;
  $("equation").parentElement.hidden = !fit.equation;
  $("equation").textContent = fit.equation ? `y ≈ ${rounded(fit.equation)}` : "";
  $("copy-equation").onclick = () => copy(fit.equation);

  const { statistics, residual_norms: norms, tests } = fit;
  const tested = Object.entries(TESTS).filter(([name]) => "method" in fit && tests[name]);
  const figures = [
    ["Rows", statistics.n.toLocaleString("en")],
    ["R²", format(statistics.r_squared)],
    ["RMSE", format(statistics.rmse)],
    ["AIC", format(statistics.aic)],
    ["l1 norm", format(norms.l1)],
    ["l2 norm", format(norms.l2)],
    ["l∞ norm", format(norms.linf)],
    ...tested.map(([name, label]) => [label, statedP(tests[name].p_value)]),
  ];
  show(
    $("statistics"),
    figures.map(([name, value]) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, value)),
    ),
  );
}

let shownPicture = null;

export function drawPicture(picture, failure, { x, y }, isPlate) {
  $("plot-failure").textContent = failure ? `No plot. ${failure.message}` : "";
  $("picture").hidden = !picture;
  if (!picture || picture === shownPicture) return;
  shownPicture = picture;
  $("picture").classList.toggle("plate", isPlate);
  URL.revokeObjectURL($("plot").src);
  $("plot").src = URL.createObjectURL(picture);
  $("plot").alt = `${[y].flat().join(", ")} against ${x.join(", ")}, with what was fitted`;
}
