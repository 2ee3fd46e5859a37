// The files that a result can be saved as. The service writes its tables and pictures.

import { answers, pictureQuery } from "./answers.js";
import { callForBlob } from "./api.js";
import { $, all, element, show } from "./dom.js";
import { valueOf } from "./fields.js";
import { errorNote } from "./notes.js";
import { formatDate } from "./numbers.js";
import { readingsOf } from "./readings.js";
import { sourceFile } from "./source.js";

const KEPT_MS = 60_000;

function table(path, query = {}) {
  return callForBlob(path, {
    upload: answers.result.plain,
    query: { ...query, csv_decimal: valueOf("csv_decimal") },
  });
}

function picture(format) {
  return callForBlob("v1/plot/file", {
    upload: answers.result.plain,
    query: { ...pictureQuery(), format },
  });
}

function readings() {
  const { options, hasDates } = answers.result;
  const mark = valueOf("csv_decimal");
  const cell = (value) => {
    if (typeof value !== "string") return String(value ?? "").replace(".", mark);
    // A spreadsheet runs text that begins like a formula, unless an apostrophe comes first.
    return `"${value.replace(/(?<=^|[,;\t\r\n])(?=[\s"]*[=+\-@])/g, "'").replaceAll('"', '""')}"`;
  };
  const isInverse = Boolean(options.predict.y);
  const headings = isInverse
    ? ["y", "x", "low", "high", "status"]
    : ["x", "y", "low", "high", "new_low", "new_high"];
  const written = (x) => (isInverse && hasDates && x !== null ? formatDate(x) : x);
  const row = ({ id, given, value, interval, prediction, status }) => [
    id,
    Array.isArray(given) ? given.join(" ") : given,
    ...[value, ...(interval ?? [null, null])].map(written),
    ...(isInverse ? [status] : (prediction ?? [null, null])),
    options.confidence,
  ];
  const rows = [["id", ...headings, "confidence"], ...readingsOf(answers.result).map(row)];
  // Without the byte order mark, Excel does not read the text as UTF-8.
  return new Blob([
    "\ufeff",
    ...rows.map((cells) => `${cells.map(cell).join(mark === "," ? ";" : ",")}\r\n`),
  ]);
}

const FILES = {
  "results.csv": () => table("v1/fit/file", { format: "csv" }),
  "fitted.csv": () => table("v1/fitted/file"),
  "readings.csv": readings,
  "plot.svg": () => picture("svg"),
  "plot.png": () => picture("png"),
  "reply.json": () => new Blob([JSON.stringify(answers.result.reply, null, 2)]),
  "cells.txt": sourceFile,
};

/** A failure is the download's alone: the result stands. */
async function download(name) {
  show($("download-failure"));
  try {
    const href = URL.createObjectURL(await FILES[name]());
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
  } catch (error) {
    show(
      $("download-failure"),
      errorNote(Object.assign(error, { mayRetry: false }), [], `${name} was not saved. `),
    );
  }
}

export function drawDownloads({ options }) {
  $("downloads").querySelector("[value='readings.csv']").hidden = !options.predict;
}

export function listenToDownloads() {
  for (const button of all("button", $("downloads")))
    button.addEventListener("click", () => download(button.value));
  $("save-cells").addEventListener("click", () => download("cells.txt"));
}
