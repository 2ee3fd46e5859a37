// The table as the service read it, and the part that each of its columns plays.

import { $, element, show, showTable } from "./dom.js";
import { controlNamed, valueOf } from "./fields.js";
import { counted } from "./numbers.js";
import { change, removeRatios, state } from "./state.js";

/** By the form's field. A column has one part, so y can never be weighted by itself. */
export const ROLES = {
  "": "Not used",
  x: "x",
  y: "y",
  group_by: "Group",
  sigma: "SD of y",
  weights: "Weight",
  x_sigma: "SD of x",
  trials: "Trials",
};

/** By a column's number: the user's choice, or else the service's. */
function rolesOf(table) {
  if (state.roles) return state.roles;
  const group = table.columns.find((column) => column.may_group && !column.hidden);
  return Object.fromEntries(
    table.columns.map((own) => [own.number, own === group ? "group_by" : own.default]),
  );
}

/** The columns that have a role, in the file's order. */
export function columnsAs(role, table) {
  const roles = table ? rolesOf(table) : {};
  return table?.columns.filter(({ number }) => roles[number] === role) ?? [];
}

/** The form's fields that name columns. */
export const columnFields = (table) =>
  Object.keys(ROLES)
    .filter(Boolean)
    .flatMap((role) => columnsAs(role, table).map(({ key }) => [role, key]));

/**
 * Carry the choices over to a table that was just read. A column keeps its role by its name, or by
 * its place if it was renamed. A table with no name in common is other data.
 * Gives a notice if a choice was lost.
 */
export function adopt(table) {
  const { columns: previous, roles } = state;
  state.columns = table.columns.map(({ number, key }) => ({ number, key }));
  const [before, after] = [previous, state.columns].map(
    (list) => new Map(list.map((own) => [own.key, own])),
  );
  if (previous.length && !previous.some(({ key }) => after.has(key))) {
    if (state.isExampleModel) state.fields["model.type"] = "linear";
    Object.assign(state, { roles: null, member: null });
    Object.values(state.models).forEach(removeRatios);
    delete state.fields.stack;
    return roles ? "These are other columns, so x and y were chosen afresh." : "";
  }
  if (!roles) return "";

  const renamed = (number) => previous.find((own) => own.number === number && !after.has(own.key));
  const origins = state.columns.map(({ number, key }) => [
    number,
    before.get(key) ?? renamed(number),
  ]);
  state.roles = Object.fromEntries(
    origins.map(([number, origin]) => [number, roles[origin?.number]]),
  );
  const lost = previous.filter(
    (own) => roles[own.number] && !origins.some(([, origin]) => origin === own),
  );
  return lost.length ? `No longer in the data: ${lost.map(({ key }) => key).join(", ")}.` : "";
}

function setRoles(table, changed) {
  change(() => Object.assign(state, { roles: { ...rolesOf(table), ...changed }, member: null }));
}

export function drawColumns(table) {
  const columns = table?.columns ?? [];
  const roles = table && rolesOf(table);
  const row = ({ number, name, key }) => {
    const oninput = ({ target }) => setRoles(table, { [number]: target.value });
    const options = Object.entries(ROLES).map(([role, label]) => new Option(label, role));
    return element(
      "label",
      { className: roles[number] ? "" : "unused" },
      element("span", {}, key === name ? name : `${name} (column ${number})`),
      element("select", { id: `column-${number}`, value: roles[number] ?? "", oninput }, options),
    );
  };
  show($("roles"), columns.map(row));

  const [x] = columnsAs("x", table);
  const isFree = (own) =>
    own.kind === "number" && !own.hidden && ["x", ""].includes(roles[own.number] ?? "");
  const others = x ? columns.filter((own) => own.number > x.number && isFree(own)) : [];
  $("all-y").hidden = !others.length;
  $("all-y").textContent = `Take all the numbers after ${x?.name} as y`;
  $("all-y").onclick = () => {
    setRoles(table, Object.fromEntries(others.map(({ number }) => [number, "y"])));
    $("roles").focus();
  };
}

/** The sheets, the rows that were taken, and the first cells. */
export function drawReading(table, sheets) {
  // An empty value leaves the choice to the service.
  const automatic = valueOf("sheet") === "" && table?.sheet;
  show(
    $("sheets"),
    sheets.map((sheet) => new Option(sheet, sheet === automatic ? "" : sheet)),
  );
  $("extent").textContent = table ? counted(table.rows, "row") : "";
  for (const name of ["header_row", "first_row", "last_row"])
    controlNamed(name).placeholder = table?.[name] ?? "";

  const columns = $("reading").open && table ? table.columns : [];
  const heading = ({ name, kind }) => ({
    heading: kind === "number" ? name : `${name} (${kind})`,
    className: kind,
  });
  const rows = columns.length ? table.preview_rows : [];
  showTable(
    $("preview"),
    ["Row", ...columns.map(heading)],
    rows.map((number, index) => [number, ...columns.map(({ preview }) => preview[index])]),
  );
}
