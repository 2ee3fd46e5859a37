// A button that applies the `remedy` of a warning or an error to the state.

import { $, element, unfold } from "./dom.js";
import { reset } from "./fields.js";
import { change, setRule, state } from "./state.js";
import { controlOf, describe } from "./wording.js";

/** A step has `words` and can `apply` itself. It is null if the page has no such control. */
function optionStep(option, value) {
  const control = controlOf(option);
  if (!control) return null;
  const apply = () => {
    // A bare name, such as a loss's, stands for the whole object with no options of its own.
    reset(({ name }) => name.startsWith(`${option}.`));
    state.fields[control.name] = control.type === "checkbox" ? value !== null : String(value ?? "");
    unfold(control);
  };
  return { words: describe(control, value), apply };
}

function ruleStep(name, part, value) {
  const words = value === null ? `No ${part} for ${name}` : `${part} of ${name}: ${value}`;
  return { words, apply: () => setRule(name, part, String(value ?? "")) };
}

function stepsOf({ parameters = {}, ...options }) {
  const settings = Object.entries(options).flatMap(([option, value]) => {
    if (value?.constructor !== Object) return [optionStep(option, value)];
    return Object.entries(value).map(([inner, own]) => optionStep(`${option}.${inner}`, own));
  });
  const rules = Object.entries(parameters).flatMap(([name, rule]) =>
    Object.entries(rule).map(([part, value]) => ruleStep(name, part, value)),
  );
  return [...settings, ...rules];
}

/** Without a `label`, the button says what it will set. */
export function remedyButton(remedy, label) {
  const steps = stepsOf(remedy);
  if (steps.includes(null)) return null;
  const onclick = () => {
    change(() => steps.forEach(({ apply }) => apply()));
    // The button is about to go.
    $("status").focus({ preventScroll: true });
  };
  const words = steps.map((step) => step.words).join(", ");
  return element("button", { type: "button", onclick }, label ?? `Apply “${words}”`);
}
