// The named controls of index.html: when each applies, what it sends, and what it shows.
//
//   name          The field that it sets, such as `model.degree`. An empty one sends nothing.
//   data-in       On it or around it, where that field goes: `reading` and `columns` are the form's,
//                 `options` are the fit's, `plot` is the picture's query, and `page` is not sent.
//   data-kind     How its text is read: one of KINDS.
//   data-when     On it or around it, conditions such as `model.type: linear polynomial`, with commas
//   data-unless   between them. Each names a control or a fact. What does not apply is neither
//                 shown nor sent.

import { Refusal } from "./api.js";
import { all, setValue } from "./dom.js";
import { parse } from "./numbers.js";
import { change, state } from "./state.js";

const CONTROLS = all("main [name]");
const DEFAULTS = new Map(CONTROLS.map((control) => [control.name, initial(control)]));
const ISO_DATE = /^\d{4}-\d\d-\d\d/;

function initial(control) {
  if (control.type === "checkbox") return control.defaultChecked;
  if (control.type !== "select-one") return control.defaultValue;
  return (control.querySelector("[selected]") ?? control.options[0])?.value ?? "";
}

export const valueOf = (name) => state.fields[name] ?? DEFAULTS.get(name);
export const setDefault = (name, value) => DEFAULTS.set(name, value);

/** For choice, one that is shown. */
export function controlNamed(name) {
  const named = CONTROLS.filter((control) => control.name === name);
  return named.find((control) => !control.closest("[hidden]")) ?? named[0];
}

export const labelOf = (control) =>
  control.ariaLabel ??
  [...control.labels[0].childNodes].find((node) => node instanceof Text).data.trim();

/** Return the controls that `isChosen` picks to their defaults. */
export function reset(isChosen) {
  for (const control of CONTROLS.filter(isChosen)) delete state.fields[control.name];
}

export const destination = (control) => control.closest("[data-in]").dataset.in;

export function number(text, label, field) {
  const value = parse(text);
  if (!Number.isNaN(value)) return value;
  throw new Refusal(`${label} needs a number such as 1500 or 0.25, and not “${text.trim()}”.`, {
    field,
  });
}

const numberOrDate = (text, ...place) =>
  ISO_DATE.test(text.trim()) ? text.trim() : number(text, ...place);
const lines = (text) => text.trim().split("\n");

/** Each takes the text, and the control's label and name for its refusal. */
const KINDS = {
  text: (text) => text,
  json: (text) => JSON.parse(text),
  number: (text, ...place) => (text === "auto" ? text : number(text, ...place)),
  limit: numberOrDate,
  percent(text, label, field) {
    const value = number(text, label, field);
    if (!(value > 0 && value < 100))
      throw new Refusal(`${label} should be above 0 and below 100.`, { field });
    return Number(`${value.toFixed(12)}e-2`);
  },
  words: (text) => text.split(/;|, /).map((word) => word.trim()),
  numbers: (text, ...place) =>
    text
      .trim()
      .split(/[,;]?\s+|;/)
      .map((word) => number(word, ...place)),
  points(text, ...place) {
    const rows = lines(text).map((line) => line.trim().split(/[,;]?\s+|;/));
    const points = rows.map((words) => words.map((word) => numberOrDate(word, ...place)));
    return points.every((point) => point.length === 1) ? points.flat() : points;
  },
};

function holds(conditions, facts) {
  return conditions.split(", ").every((condition) => {
    const [name, values] = condition.split(": ");
    return values.split(" ").includes(facts[name] ?? valueOf(name));
  });
}

function applies(part, facts) {
  const { when, unless } = part.dataset;
  if ((when && !holds(when, facts)) || (unless && holds(unless, facts))) return false;
  return !part.parentElement || applies(part.parentElement, facts);
}

/** What a control sends, or undefined. */
function sent(control) {
  const { name, required, dataset } = control;
  const value = valueOf(name);
  if (control.type === "checkbox") {
    // A tick with a value sends that, or nothing.
    return control.hasAttribute("value") ? (value ? control.value : undefined) : value;
  }
  if (value.trim() !== "") return KINDS[dataset.kind ?? "text"](value, labelOf(control), name);
  if (required) throw new Refusal(`${labelOf(control)} is empty. Fill it in.`, { field: name });
  return undefined;
}

/** The fields for one destination, as an object that nests at the dots in their names. */
export function read(where, facts) {
  const found = {};
  for (const control of CONTROLS.filter(
    (own) => destination(own) === where && applies(own, facts),
  )) {
    const value = sent(control);
    if (value === undefined) continue;
    const [outer, inner] = control.name.split(".");
    found[outer] = inner ? { ...found[outer], [inner]: value } : value;
  }
  return found;
}

export function drawFields(facts) {
  for (const part of all("[data-when], [data-unless]")) part.hidden = !applies(part, facts);
  for (const control of CONTROLS) {
    if (control.type === "checkbox") control.checked = valueOf(control.name);
    else if (!control.closest(".slider")) setValue(control, valueOf(control.name));
  }
  // A closed section must not hide a choice that shapes the result.
  for (const section of all("details")) {
    const isSet = (control) =>
      valueOf(control.name) !== DEFAULTS.get(control.name) && applies(control, facts);
    section.classList.toggle(
      "set",
      CONTROLS.some((control) => section.contains(control) && isSet(control)),
    );
  }
}

export function listenToFields() {
  for (const control of CONTROLS) {
    control.addEventListener("input", () =>
      change(() => {
        state.fields[control.name] = control.type === "checkbox" ? control.checked : control.value;
        if (control.name === "model.type") state.isExampleModel = false;
      }),
    );
  }
}
