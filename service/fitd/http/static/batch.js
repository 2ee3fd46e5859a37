// A batch: the table of its results, and the choice of one fit to look at.

import { fitsOf, idsOf } from "./answers.js";
import { $, element, link, setValue, show, showTable } from "./dom.js";
import { warningWords } from "./notes.js";
import { digitsFor, format, formatInterval, percent } from "./numbers.js";
import { entry } from "./parameters.js";
import { change, state } from "./state.js";

// Beyond these, the table is slow to draw and too large to read. The download has everything.
const MOST_ROWS = 400;
const MOST_QUANTITIES = 24;

function showMember(member) {
  change(() => (state.member = member));
}

export function drawMembers(reply) {
  const ids = idsOf(reply) ?? [];
  $("showing").hidden = ids.length < 2;
  const overview = !reply.ranking && new Option(`All ${ids.length}`, "");
  show(
    $("member"),
    overview,
    ids.map((id, index) => new Option(id, index)),
  );
  setValue($("member"), String(state.member ?? (reply.ranking ? 0 : "")));
  $("member").oninput = ({ target }) =>
    showMember(target.value === "" ? null : Number(target.value));
}

export function drawBatch(reply, confidence) {
  $("batch").hidden = !reply.results;
  if (!reply.results) return;
  const quantities = (fit) => ({
    ...(fit?.equation === null ? {} : fit?.parameters),
    ...fit?.derived,
  });
  const allNames = [...new Set(fitsOf(reply).flatMap((fit) => Object.keys(quantities(fit))))];
  const names = allNames.slice(0, MOST_QUANTITIES);
  const cell = ({ value, interval }) => [
    format(value, digitsFor(interval, 5)),
    interval && element("small", {}, formatInterval(interval, 3)),
  ];
  const row = ({ id, fit }, index) => {
    const own = quantities(fit);
    const toggle = () => {
      showMember(index === state.member ? null : index);
      $("figure").scrollIntoView({ block: "nearest" });
    };
    return [
      link(String(id), toggle, { ariaPressed: String(index === state.member) }),
      ...names.map((name) => entry(own, name) && cell(own[name])),
      fit && format(fit.statistics.r_squared, 4),
      fit ? warningWords(fit) : "no fit",
    ];
  };
  const rows = reply.results.slice(0, MOST_ROWS).map(row);
  showTable(
    $("results"),
    ["Name", ...names, "R²", { heading: "Warnings", className: "notes" }],
    rows,
    state.member,
  );

  const isCut = rows.length < reply.results.length || names.length < allNames.length;
  $("batch-hint").textContent =
    `with ${percent(confidence)} intervals. Press a name to see its fit.` +
    (isCut ? " The download has the rest." : "");
}
