// The parameters' table, with their starts, bounds, fixed values and sharing.

import { $, element, showTable } from "./dom.js";
import { valueOf } from "./fields.js";
import { digitsFor, format, formatInterval, formatP, percent, statedP } from "./numbers.js";
import { RULE_PARTS } from "./request.js";
import { change, modelSettings, removeRatios, setRule, state } from "./state.js";

export const estimateHeadings = (confidence) => [
  { heading: "Value", className: "value" },
  { heading: "Standard error", className: "standard-error" },
  `${percent(confidence)} interval`,
  "p",
];

export function estimateCells(estimate) {
  if (!estimate) return ["", "", "", ""];
  const { value, standard_error, interval, p_value } = estimate;
  return [
    format(value, digitsFor(interval, 6)),
    format(standard_error, 3),
    formatInterval(interval),
    formatP(p_value),
  ];
}

/** A name such as "constructor" must not find what every object has. */
export const entry = (object, name) =>
  object && Object.hasOwn(object, name) ? object[name] : undefined;

function ruleFields(name) {
  const rule = modelSettings().rules.find((own) => own.name === name);
  const field = ([part, label]) =>
    element("input", {
      id: `field-parameters.${name}.${part}`,
      value: rule?.[part] ?? "",
      placeholder: part,
      ariaLabel: `${label} of ${name}`,
      autocomplete: "off",
      oninput: ({ target }) => change(() => setRule(name, part, target.value)),
    });
  return element("div", {}, Object.entries(RULE_PARTS).map(field));
}

function shareTick(name, test) {
  const settings = modelSettings();
  const others = settings.shared?.filter((own) => own !== name) ?? [];
  const tick = element("input", {
    type: "checkbox",
    checked: settings.shared?.includes(name) ?? false,
    ariaLabel: `Share ${name}`,
    oninput: ({ target }) =>
      change(() => (settings.shared = target.checked ? [...others, name] : others)),
  });
  const title = "The test of giving each data set its own. A small p speaks against sharing.";
  return element(
    "label",
    { className: "tick" },
    tick,
    test && element("span", { title }, statedP(test.p_value)),
  );
}

/** `fit` is the one that is shown, and `joint` that of a batch which is fitted together. */
export function drawParameters({ names, fit, joint, id, confidence, isBatch }) {
  const { rules, shared } = modelSettings();
  const isSettable = !["compare", "spline"].includes(valueOf("model.type"));
  const hasRules = isSettable && (state.showsRules || rules.length > 0);
  const hasSharing = isSettable && isBatch;
  const estimates = (fit ?? joint)?.parameters;
  // With no fit to show, a batch's table is only for its settings.
  const hasValues = !isBatch || Boolean(fit) || names.some((name) => entry(estimates, name));
  // If the fit failed and the names are unknown, a rule may be the cause.
  const known = names.length ? names : rules.map(({ name }) => name);
  // A spline's coefficients mean nothing one by one.
  const listed = valueOf("model.type") === "spline" ? [] : known;
  showTable(
    $("parameters"),
    [
      "Name",
      ...(hasValues ? estimateHeadings(confidence) : []),
      ...(hasSharing ? [{ heading: "Shared by all", className: "share" }] : []),
      ...(hasRules ? [{ heading: "Start, min, max, fixed", className: "rules" }] : []),
    ],
    listed.map((name) => [
      name,
      ...(hasValues ? estimateCells(entry(estimates, name)) : []),
      ...(hasSharing ? [shareTick(name, entry(joint?.tests, name))] : []),
      ...(hasRules ? [ruleFields(name)] : []),
    ]),
  );
  const title = valueOf("model.type") === "spline" ? "Summary" : "Parameters";
  $("parameters-title").textContent = id === undefined ? title : `${title} of ${id}`;
  $("joint").checked = shared !== null;
  $("show-rules").ariaExpanded = String(hasRules);
  $("show-rules").textContent = rules.length
    ? "Clear starts, bounds and fixed values"
    : `${hasRules ? "Hide" : "Set"} starts, bounds or fixed values`;
}

export function listenToParameters() {
  $("joint").addEventListener("input", () =>
    change(() => {
      modelSettings().shared = $("joint").checked ? [] : null;
      removeRatios(modelSettings());
    }),
  );
  $("show-rules").addEventListener("click", () =>
    change(() => {
      const settings = modelSettings();
      state.showsRules = settings.rules.length > 0 || !state.showsRules;
      settings.rules = [];
    }),
  );
}
