// Errors and warnings, each with what can be done about it.

import { Refusal } from "./api.js";
import { $, all, element, link, show } from "./dom.js";
import { counted } from "./numbers.js";
import { remedyButton } from "./remedies.js";
import { change, state } from "./state.js";
import { goTo, placeOf, withLabel, worded } from "./wording.js";

// A batch's overview repeats this many errors, and names this many fits that have warnings.
const MOST_ERRORS = 3;
const MOST_NAMES = 24;
// The warnings for which another model is a remedy.
const WRONG_SHAPE = ["lack_of_fit", "correlated_residuals"];

export const warningWords = (fit) =>
  [...new Set(fit.warnings.map(({ code }) => code.replaceAll("_", " ")))].join(", ");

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
  const others = code === "ambiguous" ? (fit?.alternatives ?? []) : [];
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

function memberErrors(members, usersNames) {
  const shown = members.filter((_, index) => state.member === null || index === state.member);
  const failed = shown.filter(({ error }) => error).slice(0, MOST_ERRORS);
  return failed.map(({ id, error }) =>
    errorNote(Refusal.of(error), [...usersNames, String(id)], `${id}: `),
  );
}

/** Leads to the members that have warnings beyond those that are `told`. */
function doubtedMembers(members, told) {
  const isUntold = ({ code }) => !told.some((warning) => warning.code === code);
  const doubted = members.filter(({ fit }) => fit?.warnings.some(isUntold));
  if (!doubted.length) return null;
  const toMember = (own) =>
    link(String(own.id), () => change(() => (state.member = members.indexOf(own))));
  const tally = `Warnings in ${doubted.length} of ${counted(members.length, "fit")}.`;
  return note(
    "warning",
    `${tally} Press a name to read them.`,
    [],
    doubted.slice(0, MOST_NAMES).map(toMember),
  );
}

/** The warnings of the fit that is shown or, for a whole batch, what needs a closer look. */
export function drawWarnings({ ranking, joint, results: members = [] }, fit, usersNames) {
  const { warnings } = fit ?? joint ?? { warnings: [] };
  // A comparison has no settings for a remedy to change.
  const noteOf = (warning) =>
    ranking
      ? note("warning", warning.message, usersNames, [])
      : warningNote(warning, fit, usersNames);
  show(
    $("warnings"),
    memberErrors(members, usersNames),
    warnings.map(noteOf),
    state.member === null && doubtedMembers(members, warnings),
  );
}
