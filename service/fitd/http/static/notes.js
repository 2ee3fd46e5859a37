// Errors and warnings: the service's words, a way to the controls that they name, and their remedies.

import { Refusal } from "./api.js";
import { ROLES } from "./columns.js";
import { $, all, element, link, show, unfold } from "./dom.js";
import { controlNamed, labelOf, reset, valueOf } from "./fields.js";
import { counted } from "./numbers.js";
import { change, setRule, state } from "./state.js";

// A batch's overview repeats this many errors, and names this many fits that have warnings.
const MOST_ERRORS = 3;
const MOST_NAMES = 24;
// The warnings for which another model is a remedy.
const WRONG_SHAPE = ["lack_of_fit", "correlated_residuals"];
// How the service writes an option in its advice: "sheet", "loss": "huber", or header_row=0.
const OPTION = /"([a-z_]+)"(?:: "([^"]*)")?|\b([a-z]+_[a-z]+)(?:=(\S*[^\s.,]))?/g;

export const warningWords = (fit) =>
  [...new Set(fit.warnings.map(({ code }) => code.replaceAll("_", " ")))].join(", ");

/** The control that sets an option, such as `loss`, `learning_rate` or `method.learning_rate`. */
function controlOf(option) {
  const names = ["", "model.", "method.", "penalty.", "loss."].map((outer) => outer + option);
  return [...names, `${option}.type`, `${option}.0`].map(controlNamed).find(Boolean);
}

/** Whether an option stands for a column. One such as `sigma` may have been typed instead. */
const isColumn = (option) => option !== "" && Object.hasOwn(ROLES, option) && !valueOf(option);

/** Where the user can mend a refusal's field. */
function placeOf(field = "") {
  const parts = {
    key: "key",
    file: "choose",
    reading: "reading",
    derived: "formulas",
    parameters: "parameters",
  };
  const [outer] = field.split(".");
  if (isColumn(outer)) return $("roles");
  const found =
    (field && $(`field-${field}`)) ||
    controlOf(field) ||
    (Object.hasOwn(parts, outer) && $(parts[outer]));
  const place = found || controlOf(outer);
  return place?.closest("[hidden]") ? null : place;
}

function goTo(place) {
  unfold(place);
  const target = place.matches("button, input, select, textarea")
    ? place
    : place.querySelector("summary, input, select");
  (target ?? place).scrollIntoView({ block: "center" });
  target?.focus({ preventScroll: true });
}

/** A setting in the page's own words. */
function describe(control, value) {
  if (value === undefined || control.type === "checkbox") return labelOf(control);
  const option = [...(control.options ?? [])].find((own) => own.value === value);
  return `${labelOf(control)}: ${option?.text.split(":")[0] ?? value ?? "automatic"}`;
}

function optionLink(option, value) {
  if (value === undefined && isColumn(option)) return link(ROLES[option], () => goTo($("roles")));
  const control = controlOf(option);
  return (
    control && !control.closest("[hidden]") && link(describe(control, value), () => goTo(control))
  );
}

/** A message in which each option is called by its control's label, and leads to it. */
function worded(message, usersNames) {
  const pieces = [];
  let end = 0;
  for (const match of message.matchAll(OPTION)) {
    const option = match[1] ?? match[3];
    const isUsers =
      usersNames.some((name) => name.includes(option)) ||
      /(holds|column) $/.test(message.slice(0, match.index));
    const toControl = !isUsers && optionLink(option, match[2] ?? match[4]);
    if (!toControl) continue;
    pieces.push(message.slice(end, match.index), toControl);
    end = match.index + match[0].length;
  }
  return [...pieces, message.slice(end)];
}

/** A remedy as a list of `{words, apply}`, with one for each control that it sets. */
function stepsOf({ parameters = {}, ...options }) {
  const step = (control, value, isWhole) => ({
    words: describe(control, value),
    apply() {
      // A bare name stands for the whole object, with no options of its own.
      if (isWhole) reset(({ name }) => name.startsWith(`${control.name.split(".")[0]}.`));
      state.fields[control.name] =
        control.type === "checkbox" ? value !== null : String(value ?? "");
      unfold(control);
    },
  });
  const settings = Object.entries(options).flatMap(([option, value]) =>
    value?.constructor === Object
      ? Object.entries(value).map(([inner, own]) =>
          step(controlOf(`${option}.${inner}`), own, false),
        )
      : step(controlOf(option), value, true),
  );
  const rules = Object.entries(parameters).flatMap(([name, rule]) =>
    Object.entries(rule).map(([part, value]) => ({
      words: value === null ? `No ${part} for ${name}` : `${part} of ${name}: ${value}`,
      apply: () => setRule(name, part, String(value ?? "")),
    })),
  );
  return [...settings, ...rules];
}

function remedyButton(remedy, words) {
  const steps = stepsOf(remedy);
  const onclick = () => {
    change(() => steps.forEach(({ apply }) => apply()));
    // The button is about to go.
    $("output").focus({ preventScroll: true });
  };
  return element(
    "button",
    { type: "button", onclick },
    words ?? `Apply “${steps.map((own) => own.words).join(", ")}”`,
  );
}

function note(kind, message, usersNames, buttons) {
  const actions = buttons.filter(Boolean);
  const words = element("p", {}, worded(message, usersNames));
  return element(
    "div",
    { className: kind },
    words,
    actions.length > 0 && element("p", { className: "actions" }, actions),
  );
}

/** A refusal of a value begins with its field, such as `loss.tau`, which the page calls by its label. */
function withLabel({ message, field }) {
  const control = field && message.startsWith(`${field} `) && controlNamed(field);
  return control
    ? labelOf(control) + message.slice(field.length)
    : message.replace(/^parameters\.(?=\S)/, "");
}

export function errorNote(error, usersNames = [], prefix = "") {
  const isKnown = error instanceof Refusal;
  const place = isKnown && error.field !== "key" && placeOf(error.field);
  const message = isKnown ? withLabel(error) : `The page failed: ${error.message}`;
  return note("error", prefix + message, usersNames, [
    error.remedy && remedyButton(error.remedy),
    error.mayRetry && element("button", { type: "button", onclick: () => change() }, "Try again"),
    place && link("Show where", () => goTo(place)),
  ]);
}

function showRules() {
  change(() => (state.showsRules = true));
  goTo($("parameters"));
}

function warningNote({ code, message, remedy }, fit, usersNames) {
  const startsAt = (values) => ({
    parameters: Object.fromEntries(
      Object.entries(values).map(([name, start]) => [name, { start }]),
    ),
  });
  const others = code === "ambiguous" ? (fit.alternatives ?? []) : [];
  return note("warning", message, usersNames, [
    remedy && remedyButton(remedy),
    ...others.map((values, index) =>
      remedyButton(startsAt(values), `Show alternative ${index + 1}`),
    ),
    WRONG_SHAPE.includes(code) && remedyButton({ model: "compare" }, "Compare all models"),
    code === "poorly_determined" && link("Fix or bound a parameter", showRules),
  ]);
}

export function drawFailure(failure, usersNames) {
  show($("failure"), failure && errorNote(failure, usersNames));
  for (const marked of all("[aria-invalid]")) marked.removeAttribute("aria-invalid");
  const place = failure && placeOf(failure.field);
  if (place?.matches("input, select, textarea")) place.setAttribute("aria-invalid", "true");
}

/** The warnings of the fit that is shown or, for a whole batch, what needs a closer look. */
export function drawWarnings(reply, fit, usersNames) {
  const described = fit ?? reply.joint ?? { warnings: [] };
  // A comparison has no settings for a remedy to change.
  const warnings = described.warnings.map((own) =>
    reply.ranking ? { message: own.message } : own,
  );

  const members = reply.results ?? [];
  const failed = (state.member === null ? members : [members[state.member] ?? {}]).filter(
    ({ error }) => error,
  );
  const isUntold = ({ code }) => !warnings.some((own) => own.code === code);
  const doubted = fit
    ? []
    : members.filter((own) => state.member === null && own.fit?.warnings.some(isUntold));
  const tally = `Warnings in ${doubted.length} of ${counted(members.length, "fit")}. Press a name to read them.`;
  const toMember = (own) =>
    link(String(own.id), () => change(() => (state.member = members.indexOf(own))));
  show(
    $("warnings"),
    failed
      .slice(0, MOST_ERRORS)
      .map(({ id, error }) => errorNote(Refusal.of(error), [...usersNames, String(id)], `${id}: `)),
    warnings.map((warning) => warningNote(warning, described, usersNames)),
    doubted.length > 0 && note("warning", tally, [], doubted.slice(0, MOST_NAMES).map(toMember)),
  );
}
