// A request as a curl command and as a Python script. Neither holds the API key.

import { address, hasKey } from "./api.js";
import { $, all, copy, setValue } from "./dom.js";
import { state } from "./state.js";

// Pasted cells that are longer than this are read from a file.
const LONGEST = 20_000;

/** The shell expands nothing between single quotes. */
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl(url, fields, { text, name }) {
  return [
    text === undefined ? `curl ${quoted(url)}` : `printf %s ${quoted(text)} | curl ${quoted(url)}`,
    ...(hasKey() ? ['-H "Authorization: Bearer $FITD_API_KEY"'] : []),
    // Unlike -F, this never takes a leading @ or < for a file's name.
    ...fields.map(([field, value]) => `--form-string ${quoted(`${field}=${value}`)}`),
    text === undefined ? `-F file=@- < ${quoted(name)}` : "-F file=@-",
  ].join(" \\\n  ");
}

function python(url, fields, { text, name }) {
  // Strings and lists are written alike in JSON and in Python. The options read better unescaped.
  const isRaw = (value) =>
    typeof value === "string" && /^\{.*\}$/s.test(value) && !value.includes("'''");
  const literal = (value) => (isRaw(value) ? `r'''${value}'''` : JSON.stringify(value));
  const valuesOf = (field) => fields.filter(([own]) => own === field).map(([, value]) => value);
  const item = (field) => {
    const values = valuesOf(field);
    return `    ${literal(field)}: ${literal(values.length > 1 ? values : values[0])},`;
  };
  const key = hasKey() ? ', headers={"Authorization": "Bearer " + os.environ["FITD_API_KEY"]}' : "";
  return [
    ...(hasKey() ? ["import os"] : []),
    "import httpx",
    "",
    `file = ${text === undefined ? `open(${literal(name)}, "rb")` : `${literal(text)}.encode()`}`,
    "form = {",
    ...[...new Set(fields.map(([field]) => field))].map(item),
    "}",
    `reply = httpx.post(${literal(url)}, data=form, files={"file": file}${key}, timeout=None)`,
    "print(reply.text)",
  ].join("\n");
}

export function drawSnippets({ path, query, upload }) {
  const isLong = state.source.text?.length > LONGEST;
  $("save-cells").hidden = !isLong;
  for (const [id, write] of Object.entries({ curl, python })) {
    setValue(
      $(id),
      `${write(address(path, query), upload.fields, isLong ? { name: "cells.txt" } : state.source)}\n`,
    );
  }
}

export function listenToSnippets() {
  for (const button of all("[data-copy]"))
    button.addEventListener("click", () => copy($(button.dataset.copy).value));
}
