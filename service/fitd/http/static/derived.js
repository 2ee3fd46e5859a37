// Formulas of the parameters, and ratios between the data sets of a batch.

import { $, all, element, link, show, showTable, unfold } from "./dom.js";
import { estimateCells, estimateHeadings } from "./parameters.js";
import { change, modelSettings } from "./state.js";

const spelt = (name) => (/^[a-z_]\w*$/i.test(name) ? name : `\`${name}\``);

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
  return element("div", { className: "formula" }, field("name", "Name", "name"), "=", field("formula", "Formula", example), removal);
}

let offered;

/** `ids` are those of a batch's data sets. */
export function drawDerived({ names, fit, joint, ids = [], confidence }) {
  const { derived } = modelSettings();
  const example = `such as log10(${spelt(names.includes("ec50") ? "ec50" : (names.at(-1) ?? "a"))})`;
  show($("formulas"), derived.map((quantity, index) => formulaRow(quantity, index, example)));
  $("deriving").classList.toggle("set", derived.length > 0);

  const quantities = Object.entries({ ...joint?.derived, ...fit?.derived });
  const rows = quantities.map(([name, estimate]) => [name, ...estimateCells(estimate)]);
  showTable($("derived"), ["Name", ...estimateHeadings(confidence)], rows);
  // A model's own quantities, such as the peaks' areas, are what its user came for.
  if (rows.length && !$("deriving").dataset.wasOpened) {
    unfold($("derived"));
    $("deriving").dataset.wasOpened = "yes";
  }

  // These two only fill in a formula, so they are no part of the state.
  if (offered === (offered = JSON.stringify([names, ids]))) return;
  $("ratio-of").replaceChildren(...names.map((name) => new Option(name, name, false, name === "ec50")));
  $("ratio-to").replaceChildren(...ids.map((id) => new Option(id, id)));
}

/** Each data set's parameter over the reference's. Only a joint fit can give their intervals. */
function addRatios() {
  const [name, reference] = [$("ratio-of").value, $("ratio-to").value];
  const settings = modelSettings();
  const own = (id) => (spelt(name) === name && /^\w+$/.test(id) ? `${name}[${id}]` : `\`${name}[${id}]\``);
  const ratios = [...$("ratio-to").options]
    .filter(({ value }) => value !== reference)
    .map(({ value }) => ({ name: `${name} ${value}/${reference}`, formula: `${own(value)}/${own(reference)}` }));
  const others = settings.derived.filter((kept) => !ratios.some((ratio) => ratio.name === kept.name));
  settings.derived = [...others, ...ratios];
  settings.shared = settings.shared?.filter((other) => other !== name) ?? [];
}

export function listenToDerived() {
  $("add-ratios").addEventListener("click", () => change(addRatios));
  $("add-derived").addEventListener("click", () => {
    change(() => modelSettings().derived.push({ name: "", formula: "" }));
    all("input", $("formulas")).at(-2).focus();
  });
}
