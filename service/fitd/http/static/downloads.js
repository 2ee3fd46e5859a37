// The files that a result can be saved as.

import { call, callForJson } from "./api.js";
import { element } from "./dom.js";

/** A spreadsheet runs text that begins like a formula, unless an apostrophe comes first. */
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@]|[\t\r\n])/, "'").replaceAll('"', '""')}"`;
}

// Without the byte order mark, Excel does not read the text as UTF-8.
const csv = (rows) =>
  new Blob(["\ufeff", rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("")]);

export async function picture({ fitBody, request }, query, signal) {
  const path = `v1/plot?${new URLSearchParams({ y_name: request.yName.slice(0, 200), ...query })}`;
  return (await call(path, { body: fitBody, signal })).blob();
}

function parameters({ fit }) {
  return csv([
    ["parameter", "value", "standard_error", "low", "high", "p_value"],
    ...Object.entries(fit.parameters).map(([name, { value, standard_error, interval, p_value }]) => [
      name, value, standard_error, interval?.[0], interval?.[1], p_value,
    ]),
  ]);
}

async function fitted({ fitBody, request }) {
  const body = { ...fitBody, include: ["fitted", "residuals", "diagnostics"] };
  const fit = await callForJson("v1/fit", { body });
  const columns = [
    ...Object.entries(body.x),
    [request.yName, body.y],
    ["fitted", fit.fitted],
    ["residual", fit.residuals],
    ["outlier", fit.diagnostics.outlier],
  ];
  const rows = body.y.map((_, row) => columns.map(([, values]) => values[row]));
  return csv([columns.map(([name]) => name), ...rows]);
}

const FILES = {
  "parameters.csv": parameters,
  "fitted.csv": fitted,
  "plot.svg": (result) => picture(result, { format: "svg" }),
  "plot.png": (result) => picture(result, { format: "png" }),
  "reply.json": ({ reply }) => new Blob([JSON.stringify(reply, null, 2)]),
  "request.json": ({ request }) => new Blob([JSON.stringify(request.body)]),
};

export async function download(name, result) {
  const href = URL.createObjectURL(await FILES[name](result));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
