// A number with a slider and an Auto tick. On Auto it shows what the fit chose.
//
// `data-chosen` names that choice in a reply's `selection`, and `data-scale="log"` makes the slider
// and the arrow keys work in powers of ten.

import { all, setValue } from "./dom.js";
import { valueOf } from "./fields.js";
import { format, parse } from "./numbers.js";
import { change, state } from "./state.js";

// A log slider reaches this many powers of ten to each side of the value that it was centred on.
const DECADES = 6;

const SLIDERS = all(".slider").map((row) => {
  const [field, range, auto] = all("input", row);
  return { field, range, auto, chosen: row.dataset.chosen, isLog: row.dataset.scale === "log" };
});

export function drawSliders(selection = {}) {
  for (const { field, range, auto, chosen, isLog } of SLIDERS) {
    auto.checked = valueOf(field.name) === "auto";
    const automatic = chosen in selection ? format(selection[chosen], 3) : "";
    const text = auto.checked ? automatic : valueOf(field.name);
    if (field.value !== text) {
      field.value = text;
      // Whoever has just tabbed in is about to type over it.
      if (auto.checked && document.activeElement === field) field.select();
    }
    field.placeholder = auto.checked ? "auto" : "";

    const position = isLog ? Math.log10(parse(text)) : parse(text);
    if (
      isLog &&
      (!range.min || (Number.isFinite(position) && (auto.checked || isBeyond(range, position))))
    ) {
      const centre = Number.isFinite(position) ? Math.round(position) : 0;
      Object.assign(range, { min: centre - DECADES, max: centre + DECADES });
    }
    if (Number.isFinite(position)) setValue(range, String(position));
  }
}

const isBeyond = (range, position) =>
  position < range.min - 0.1 || position > Number(range.max) + 0.1;

export function listenToSliders() {
  for (const { field, range, auto, isLog } of SLIDERS) {
    const set = (value) => change(() => (state.fields[field.name] = value));
    range.addEventListener("input", () => set(isLog ? format(10 ** range.value, 2) : range.value));
    auto.addEventListener("input", () => set(auto.checked ? "auto" : field.value || "1"));
    field.addEventListener("keydown", (event) => {
      const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
      const value = parse(field.value);
      if (!step || Number.isNaN(value)) return;
      event.preventDefault();
      set(isLog ? format(value * 2 ** step, 3) : String(Math.max(range.min, value + step)));
    });
  }
}
