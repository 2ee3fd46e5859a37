// The state as the uploads that any caller would send.

import { Refusal } from "./api.js";
import { columnFields, columnsAs } from "./columns.js";
import { number, read, valueOf } from "./fields.js";
import { sourceFile } from "./source.js";
import { modelSettings, state } from "./state.js";

export const RULE_PARTS = { start: "Start", min: "Min", max: "Max", fixed: "Fixed" };

/** What `data-when` and `data-unless` can ask about, besides the controls. */
export function factsOf({ table, sheets, catalogue }) {
  const answer = (holds) => (holds ? "yes" : "no");
  const has = (role) => columnsAs(role, table).length > 0;
  const hasSeveralY = columnsAs("y", table).length > 1;
  const isFile = Boolean(state.source?.name);
  const method = catalogue?.methods.find(({ name }) => name === valueOf("method.type"));
  const loss = catalogue?.losses.find(({ name }) => name === valueOf("loss.type"));
  return {
    source: isFile ? "file" : "text",
    sheets: sheets.length ? "listed" : isFile && (!table || valueOf("sheet")) ? "unknown" : "none",
    y: hasSeveralY ? "several" : "one",
    replicates: answer(hasSeveralY && valueOf("stack")),
    batch: answer(has("group_by") || (hasSeveralY && !valueOf("stack"))),
    "noise column": answer(has("weights") || has("sigma")),
    "x_sigma column": answer(has("x_sigma")),
    "trials column": answer(has("trials")),
    tuned: answer(loss?.tuned),
    iterative: answer(valueOf("method.type") === "auto" || method?.iterative),
  };
}

const asFields = (object) =>
  Object.entries(object).flatMap(([name, value]) =>
    [value].flat().map((one) => [name, String(one)]),
  );

/** The file, and how to read it. */
export function tableUpload(facts) {
  return { file: sourceFile(), fields: asFields(read("reading", facts)) };
}

/** The file, how to read it, and its columns. */
export function dataUpload(table, facts) {
  const lacking = ["x", "y"].filter((role) => !columnsAs(role, table).length);
  if (lacking.length) {
    const advice = `Under Data, choose a column as ${lacking.join(" and one as ")}.`;
    throw new Refusal(state.roles ? advice : `${advice} ${table.choice_error}`, {
      field: lacking[0],
    });
  }
  const { file, fields } = tableUpload(facts);
  return { file, fields: [...fields, ...columnFields(table), ...asFields(read("columns", facts))] };
}

/** The options that the named controls set. */
export function controlOptions(facts) {
  const { range, ...options } = read("options", facts);
  if (range) options.range = [range[0] ?? null, range[1] ?? null];
  if (options.model.type === "compare") delete options.model;
  // So that More options cannot set a penalty while its control says None.
  else options.penalty ??= null;
  return options;
}

/** The options that name parameters, less any that are not among the model's known `names`. */
export function parameterOptions(names, facts) {
  const { rules, shared, derived } = modelSettings();
  const exists = (name) => !names || names.includes(name);
  const options = {};

  const numbers = ({ name, ...parts }) =>
    Object.entries(parts).map(([part, text]) => [
      part,
      number(text, `${RULE_PARTS[part]} of ${name}`, `parameters.${name}.${part}`),
    ]);
  const ruled = rules
    .filter(({ name }) => exists(name))
    .map((rule) => [rule.name, Object.fromEntries(numbers(rule))]);
  if (ruled.length) options.parameters = Object.fromEntries(ruled);
  if (shared && facts.batch === "yes") options.shared = shared.filter(exists);

  const written = derived.filter(({ formula }) => formula.trim());
  const formulas = written.map(({ name, formula }) => [name.trim() || formula.trim(), formula]);
  const repeated = formulas.find(
    ([name], index) => formulas.findIndex(([other]) => other === name) < index,
  );
  if (repeated)
    throw new Refusal(`Two derived quantities are called ${repeated[0]}. Rename one.`, {
      field: "derived",
    });
  if (formulas.length) options.derived = Object.fromEntries(formulas);
  return options;
}

/**
 * An upload with these options, and with `typed`, the text of More options. That is sent as it
 * stands, so that the service refuses a key which is repeated there, or which a control sets.
 */
export function withOptions({ file, fields }, options, typed = "") {
  const own = JSON.stringify(options);
  let text = own;
  if (!/^\s*(\{\s*\})?\s*$/.test(typed)) {
    text = isObject(typed) ? `${typed.trimEnd().slice(0, -1)},${own.slice(1)}` : typed;
  }
  return { file, fields: [...fields, ["options", text]] };
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

const isObject = (text) => parsed(text)?.constructor === Object;

/** The fields of More options, if it can be read. */
export const typedOptions = (text) => (isObject(text) ? parsed(text) : {});
