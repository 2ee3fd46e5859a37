// Formulas of the parameters, and ratios between the data sets of a batch.

import { $, all, element, link, show, showTable, unfold } from "./dom.js";
import { spelt } from "./formulas.js";
import { estimateCells, estimateHeadings } from "./parameters.js";
import { change, modelSettings, removeRatios } from "./state.js";

// The service takes names of up to 100 characters, and a ratio's has two ids.
const LONGEST_ID = 35;

function formulaRow(quantity, index, example) {
  const field = (part, label, placeholder) =>
    element("input", {
      value: quantity[part],
      ariaLabel: `${label} of quantity ${index + 1}`,
      placeholder,
      spellcheck: false,
      autocapitalize: "off",
      autocomplete: "off",
      oninput: ({ target }) => change(() => (quantity[part] = target.value)),
    });
  const remove = () => {
    change(() => modelSettings().derived.splice(index, 1));
    $("add-derived").focus();
  };
  const removal = link("Remove", remove, { ariaLabel: `Remove quantity ${index + 1}` });
  return element(
    "div",
    { className: "formula" },
    field("name", "Name", "name"),
    "=",
    field("formula", "Formula", example),
    removal,
  );
}

let offered;

/** `ids` are those of a batch's data sets. */
export function drawDerived({ names, fit, joint, ids = [], confidence }) {
  const { derived } = modelSettings();
  const example = `such as log10(${spelt(names.includes("ec50") ? "ec50" : (names.at(-1) ?? "a"))})`;
  show(
    $("formulas"),
    derived.map((quantity, index) => formulaRow(quantity, index, example)),
  );
  $("remove-ratios").hidden = !derived.some((own) => own.isRatio);
  $("deriving").classList.toggle("set", derived.length > 0);

  const quantities = Object.entries({ ...joint?.derived, ...fit?.derived });
  // A p-value tests against 0, and beside a ratio it would be taken for a test against 1.
  const isRatio = (name) => derived.some((own) => own.isRatio && own.name === name);
  const rows = quantities.map(([name, own]) => [
    name,
    ...estimateCells(isRatio(name) ? { ...own, p_value: null } : own),
  ]);
  showTable($("derived"), ["Name", ...estimateHeadings(confidence)], rows);
  // A model's own quantities, such as the peaks' areas, are what its user came for.
  if (rows.length && !$("deriving").dataset.wasOpened) {
    unfold($("derived"));
    $("deriving").dataset.wasOpened = "yes";
  }

  // These two only fill in a formula, so they are no part of the state.
  const choices = JSON.stringify([names, ids]);
  if (choices === offered) return;
  offered = choices;
  $("add-ratios").disabled = !names.length || ids.length < 2;
  $("ratio-of").replaceChildren(
    ...names.map((name) => new Option(name, name, false, name === "ec50")),
  );
  $("ratio-to").replaceChildren(...ids.map((id) => new Option(id, id)));
}

/** Each data set's parameter over the reference's. Only a joint fit can give their intervals. */
function addRatios() {
  const [name, reference] = [$("ratio-of").value, $("ratio-to").value];
  const settings = modelSettings();
  const short = (text) => (text.length > LONGEST_ID ? `…${text.slice(1 - LONGEST_ID)}` : text);
  const ratio = (id) => ({
    name: `${name.slice(0, 20)}: ${short(id)} / ${short(reference)}`,
    formula: `${spelt(`${name}[${id}]`)}/${spelt(`${name}[${reference}]`)}`,
    isRatio: true,
  });
  const ids = [...$("ratio-to").options].map(({ value }) => value);
  removeRatios(settings);
  settings.derived.push(...ids.filter((id) => id !== reference).map(ratio));
  settings.shared = settings.shared?.filter((other) => other !== name) ?? [];
}

export function listenToDerived() {
  $("add-ratios").addEventListener("click", () => change(addRatios));
  $("remove-ratios").addEventListener("click", () => {
    change(() => removeRatios(modelSettings()));
    $("add-derived").focus();
  });
  $("add-derived").addEventListener("click", () => {
    change(() => modelSettings().derived.push({ name: "", formula: "" }));
    all("input", $("formulas")).at(-2).focus();
  });
}
