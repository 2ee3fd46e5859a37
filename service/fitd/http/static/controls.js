// The form: keeps its parts consistent, and reads a request from it.

import { PLACES, Refusal } from "./api.js";
import { $, element } from "./dom.js";

const hints = new Map([
  ["formula", "Column names are variables, in `backticks` unless plain words. Other names are parameters."],
  ["peaks", "A spectrum: peaks of one shape on a background. They are found with no starts."],
  ["compare", "Polynomials and every named curve, by least squares, ranked by AICc."],
]);
const methods = new Map();
let columns = [];
let modelChosen = false;

/** Offer what the service can fit. */
export function showCatalogue(catalogue) {
  for (const { name, formula, description } of catalogue.models) {
    $("curves").append(new Option(name));
    hints.set(name, `${description}\ny = ${formula}`);
  }
  for (const method of catalogue.methods.filter(({ name }) => name !== "auto")) {
    $("method").append(new Option(method.name));
    methods.set(method.name, method);
  }
  if (!modelChosen) $("model").value = "four_pl";
}

/** Offer a table's columns. The choices made so far are kept while its header stays the same. */
export function showColumns(table) {
  const header = (list) => JSON.stringify(list.map(({ name }) => name));
  const previous = columns;
  columns = table.columns;
  if (header(previous) === header(columns)) return;

  // The example's curve is no guess at what other data need.
  if (previous.length && !modelChosen) $("model").value = "linear";
  const tick = ({ name }) =>
    element("input", { type: "checkbox", value: name, checked: table.x.includes(name) });
  $("x").replaceChildren(
    ...columns.map((column) => element("label", { className: "tick" }, tick(column), column.name)),
  );
  for (const id of ["y", "noise"]) {
    $(id).replaceChildren(...columns.map(({ name }) => new Option(name, name)));
  }
  $("y").value = $("noise").value = table.y;
  $("weighting").value = "";
  // This shows only until the user types a formula.
  const x = table.x[0] ?? "x";
  $("formula").defaultValue = `a*exp(-b*${/^[a-z]\w*$/i.test(x) ? x : `\`${x}\``}) + c`;
}

export function chooseModel({ type, degree }) {
  modelChosen = true;
  $("model").value = type;
  $("intercept").checked = true;
  if (degree !== undefined) {
    $("degree").value = $("degree-slider").value = degree;
    $("degree-auto").checked = false;
  }
}

/** Put automatic choices in their fields, so that changing them by hand starts from there. */
export function showSelection({ degree, lambda } = {}) {
  // A field that the user has just entered is theirs.
  const free = (id) => $(`${id}-auto`).checked && document.activeElement !== $(id);
  if (degree !== undefined && free("degree")) $("degree").value = $("degree-slider").value = degree;
  if (lambda !== undefined && free("lambda")) {
    $("lambda").value = Number(lambda.toPrecision(3));
    $("lambda-slider").value = Math.log10(lambda);
  }
}

/** Carry a change in one control over to those that depend on it. */
export function follow({ id, value }) {
  if (id === "model") modelChosen = true;
  if (id === "degree") $("degree-slider").value = value;
  if (id === "degree-slider") $("degree").value = value;
  if (id === "lambda") $("lambda-slider").value = Math.log10(value);
  if (id === "lambda-slider") $("lambda").value = Number((10 ** value).toPrecision(2));
  const automatic = /^(degree|lambda)(-slider)?$/.exec(id);
  if (automatic) $(`${automatic[1]}-auto`).checked = false;

  // A column has one part to play.
  if (id === "weighting" && $("noise").value === $("y").value) {
    $("noise").value = columns.findLast(({ name }) => name !== $("y").value)?.name;
  }
  if (id === "y") {
    for (const tick of ticks()) tick.checked &&= tick.value !== value;
    const free = ticks().find((tick, index) => tick.value !== value && columns[index].kind !== "text");
    if (free && !ticks().some((tick) => tick.checked)) free.checked = true;
  }
}

/** Show only the controls that apply. `data-when="loss: l1 l2"` names a field and its values. */
export function reveal() {
  for (const part of document.querySelectorAll("[data-when]")) {
    const [id, ...values] = part.dataset.when.split(/:? /);
    part.hidden = !values.includes($(id).value);
  }
  for (const tick of ticks()) tick.disabled = otherRoles().includes(tick.value);
  const method = methods.get($("method").value);
  $("iterating").hidden = !method?.iterative;
  $("method-hint").textContent = method?.description ?? "";
  $("model-hint").textContent = hints.get($("model").value) ?? "";
  $("workbook").hidden = !/\.xls[xm]$/i.test($("file").files[0]?.name);
  $("solving").disabled = $("model").value === "compare";
}

const ticks = () => [...$("x").querySelectorAll("input")];
const otherRoles = () => [$("y").value, ...($("weighting").value ? [$("noise").value] : [])];

/** The request that the form describes: its path, its body, and the name of its y. */
export function readRequest() {
  const names = ticks()
    .filter((tick) => tick.checked && !tick.disabled)
    .map((tick) => tick.value);
  if (!names.length) throw new Refusal("Tick at least one column as x.", "columns");
  const body = {
    x: Object.fromEntries(names.map((name) => [name, values(name, ["number", "date"])])),
    y: values($("y").value),
  };
  if ($("weighting").value) body[$("weighting").value] = values($("noise").value);
  if ($("drop").checked) body.missing = "drop";

  const yName = $("y").value;
  if ($("model").value === "compare") return { path: "v1/compare", body, yName };
  const options = { model: model(), loss: loss(), penalty: penalty(), method: method() };
  return { path: "v1/fit", body: { ...body, ...options, ...moreOptions() }, yName };
}

function moreOptions() {
  let options;
  try {
    options = JSON.parse($("options").value.trim() || "{}");
  } catch (error) {
    throw new Refusal(`These options are not JSON: ${error.message}`, "options");
  }
  if (options?.constructor !== Object) throw new Refusal("Write the options in braces.", "options");
  const taken = Object.keys(options).find((name) => PLACES.has(name));
  if (taken) throw new Refusal(`Set "${taken}" with its own control, above.`, "options");
  return options;
}

function values(name, kinds = ["number"]) {
  const column = columns.find((column) => column.name === name);
  if (!column) throw new Refusal("Choose a column of numbers as y.", "columns");
  if (column.error) throw new Refusal(column.error, "data");
  if (!kinds.includes(column.kind)) {
    throw new Refusal(`"${name}" is a ${column.kind} column. Choose one of numbers.`, "columns");
  }
  return column.values;
}

/** A field's number. One that shows a placeholder may be left empty. */
function number(id, place) {
  const field = $(id);
  if (field.value !== "") return field.valueAsNumber;
  if (field.placeholder && !field.validity.badInput) return undefined;
  throw new Refusal(`${field.labels[0].textContent.trim()} needs a number.`, place);
}

const numberOrAuto = (id, place) => ($(`${id}-auto`).checked ? "auto" : number(id, place));
const hasTerms = () => ["linear", "polynomial"].includes($("model").value);

function model() {
  const model = { type: $("model").value };
  if (model.type === "formula") model.formula = $("formula").value;
  if (model.type === "polynomial") model.degree = numberOrAuto("degree", "model");
  if (model.type === "peaks") {
    model.shape = $("shape").value;
    model.direction = $("direction").value;
    model.count = number("count", "model");
    model.background = JSON.parse($("background").value);
  }
  if (hasTerms() && !$("intercept").checked) model.intercept = false;
  return model;
}

function loss() {
  const type = $("loss").value;
  if (type === "l2") return undefined;
  return type === "quantile" ? { type, tau: number("tau", "loss") } : type;
}

function penalty() {
  const type = $("penalty").value;
  if (!type) return undefined;
  const penalty = { type, lambda: numberOrAuto("lambda", "penalty") };
  if (type === "elastic_net") penalty.l1_ratio = number("ratio", "penalty");
  if (hasTerms()) penalty.standardize = $("standardize").checked;
  return penalty;
}

function method() {
  const method = { type: $("method").value };
  if (method.type === "auto") return undefined;
  if (methods.get(method.type).iterative) method.max_iterations = number("iterations", "method");
  if (method.type === "gradient_descent") {
    method.learning_rate = number("rate", "method");
    method.batch_size = number("batch", "method");
  }
  return method;
}
