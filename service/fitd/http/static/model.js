// The lists of models, losses and methods, and a ranking of models.

import { shownMember } from "./answers.js";
import { $, element, link, show, showTable } from "./dom.js";
import { reset, setDefault, valueOf } from "./fields.js";
import { spelt } from "./formulas.js";
import { warningWords } from "./notes.js";
import { format } from "./numbers.js";
import { blankSettings, change, state } from "./state.js";

const HINTS = {
  formula:
    "The x columns are variables, in `backticks` unless plain words. Other names are parameters.",
  compare: "Polynomials and every named curve, by least squares, ranked by AICc.",
  peaks: "Finds the peaks, and gives each one's height, centre, width and area.",
  spline: "Follows the data, with no formula.",
};

/** `x` is the name of the first x column. */
export function drawModel({ models = [], losses = [], methods = [] }, x = "x") {
  // The first clause of a description says what the curve is for.
  const title = ({ name, description }) => `${name}: ${description.split(/[.,;:] |\.$/)[0]}`;
  show(
    $("curves"),
    models.map((curve) => new Option(title(curve), curve.name)),
  );
  if (losses.length) {
    show(
      $("loss"),
      losses.map((loss) => new Option(loss.title, loss.name)),
    );
  }
  const named = methods.filter(({ name }) => name !== "auto");
  show(
    $("method"),
    new Option("Automatic", "auto"),
    named.map(({ name }) => new Option(name, name)),
  );

  const curve = models.find(({ name }) => name === valueOf("model.type"));
  $("model-hint").textContent = curve
    ? `${curve.description}\ny = ${curve.formula}`
    : (HINTS[valueOf("model.type")] ?? "");
  $("method-hint").textContent =
    named.find(({ name }) => name === valueOf("method.type"))?.description ?? "";
  setDefault("model.formula", `a*exp(-b*${spelt(x)}) + c`);
}

/** Set the controls to a model as a comparison fitted it: by least squares, and with nothing added. */
function takeUp(model) {
  change(() => {
    reset(({ name }) => /^(model|loss|penalty|method)\.|^options$/.test(name));
    for (const [option, value] of Object.entries(model))
      state.fields[`model.${option}`] = String(value);
    state.models[model.type] = blankSettings();
    Object.assign(state, { isExampleModel: false, member: shownMember() });
  });
  $("model").focus({ preventScroll: true });
}

export function drawRanking({ ranking, failed = [] }) {
  $("comparison").hidden = !ranking;
  if (!ranking) return;
  const name = ({ type, degree }) => (degree === undefined ? type : `${type}, degree ${degree}`);
  showTable(
    $("ranking"),
    ["Model", "AICc", "Weight", "R²", { heading: "Warnings", className: "notes" }],
    ranking.map(({ model, aicc, weight, fit }) => [
      link(name(model), () => takeUp(model)),
      format(aicc),
      `${(100 * weight).toFixed(1)}%`,
      format(fit.statistics.r_squared),
      warningWords(fit),
    ]),
  );
  $("failures").hidden = !failed.length;
  show(
    $("failed"),
    failed.map(({ model, error }) => element("li", {}, `${name(model)}: ${error.detail}`)),
  );
}
