// The service names options by their fields. The page calls them by their controls, and leads there.

import { ROLES } from "./columns.js";
import { $, link, unfold } from "./dom.js";
import { controlNamed, labelOf, valueOf } from "./fields.js";

// How the service writes an option in its advice: "sheet", "loss": "huber", or header_row=0.
const OPTION = /"([a-z_]+)"(?:: "([^"]*)")?|\b([a-z]+_[a-z]+)(?:=(\S*[^\s.,]))?/g;

/** By a field that has no named control, the id of its part of the page. */
const PARTS = new Map([
  ["key", "key"],
  ["file", "choose"],
  ["reading", "reading"],
  ["derived", "formulas"],
  ["parameters", "parameters"],
  ["shared", "joint"],
]);

/** The control that sets an option, such as `loss`, `learning_rate` or `method.learning_rate`. */
export function controlOf(option) {
  const names = ["", "model.", "method.", "penalty.", "loss."].map((outer) => outer + option);
  return [...names, `${option}.type`, `${option}.0`].map(controlNamed).find(Boolean);
}

/** Whether an option stands for a column. One such as `sigma` may have been typed instead. */
const isColumn = (option) => option !== "" && Object.hasOwn(ROLES, option) && !valueOf(option);

/** Where the user can mend a refusal's field. */
export function placeOf(field = "") {
  const [outer] = field.split(".");
  if (isColumn(outer)) return $("roles");
  const place = $(`field-${field}`) ?? controlOf(field) ?? $(PARTS.get(outer)) ?? controlOf(outer);
  return place?.closest("[hidden]") ? null : place;
}

export function goTo(place) {
  unfold(place);
  const target = place.matches("button, input, select, textarea")
    ? place
    : place.querySelector("summary, input, select");
  (target ?? place).scrollIntoView({ block: "center" });
  target?.focus({ preventScroll: true });
}

/** A setting in the page's own words. */
export function describe(control, value) {
  if (value === undefined || control.type === "checkbox") return labelOf(control);
  const option = [...(control.options ?? [])].find((own) => own.value === value);
  return `${labelOf(control)}: ${option?.text.split(":")[0] ?? value ?? "automatic"}`;
}

function optionLink(option, value) {
  if (value === undefined && isColumn(option)) return link(ROLES[option], () => goTo($("roles")));
  const control = controlOf(option);
  if (!control) return null;
  // A comparison's warnings advise options that come into view only with a model.
  if (control.closest("[hidden]")) return value !== undefined && `“${describe(control, value)}”`;
  return link(describe(control, value), () => goTo(control));
}

/** A message in which each option is called by its control's label, and leads to it. */
export function worded(message, usersNames) {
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

/** A refusal's message, with a label in place of a leading field such as `loss.tau`. */
export function withLabel({ message, field }) {
  const control = field && message.startsWith(`${field} `) && controlNamed(field);
  return control
    ? labelOf(control) + message.slice(field.length)
    : message.replace(/^parameters\.(?=\S)/, "");
}
