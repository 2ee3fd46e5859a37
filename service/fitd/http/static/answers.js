// What the service says of the state: the table, the fit and its picture.

import { Refusal, callForBlob, callForJson } from "./api.js";
import { adopt, columnsAs } from "./columns.js";
import { read, valueOf } from "./fields.js";
import {
  controlOptions,
  dataUpload,
  factsOf,
  parameterOptions,
  tableUpload,
  typedOptions,
  withOptions,
} from "./request.js";
import { modelSettings, state } from "./state.js";

// More panels than this make too tall a picture at the page's width.
const MOST_IN_COLUMN = 24;

export const answers = {
  /** The named curves, the losses and the methods. */
  catalogue: null,
  /** The table as it was read. A workbook's sheets outlast one of them that cannot be read. */
  table: null,
  sheets: [],
  notice: "",
  /** The parameters' names, which may be known though the fit fails. */
  names: [],
  /**
   * The last that succeeded: its `reply`, the `request` and `options` that gave it, and `plain`,
   * the upload for the same fit with nothing beyond what a table or a picture can hold.
   * `hasDates` says that its x are Unix seconds.
   */
  result: null,
  /** Why the state has no result. */
  failure: null,
  picture: null,
  pictureFailure: null,
};

const lastCalls = new Map();

/** A call that is made again only if it differs from the last one of its `purpose`. */
async function remembered(purpose, send, path, options) {
  const { file, fields } = options.upload;
  const key = JSON.stringify([path, fields, options.query]);
  const last = lastCalls.get(purpose);
  const answer = last?.key === key && last.file === file ? last.answer : await send(path, options);
  options.signal.throwIfAborted();
  lastCalls.set(purpose, { key, file, answer });
  return answer;
}

/** The source that `answers.sheets` are of. */
let listedSource;

export async function askTable(signal) {
  answers.catalogue ??= await callForJson("v1/models", { signal });
  try {
    if (listedSource !== state.source) answers.sheets = [];
    listedSource = state.source;
    const { file, fields } = tableUpload(factsOf(answers));
    const upload = { file, fields: [...fields, ["values", "false"]] };
    const table = await remembered("table", callForJson, "v1/table", { upload, signal });
    if (table === answers.table) return;
    Object.assign(answers, { table, sheets: table.sheets, notice: adopt(table) });
  } catch (error) {
    signal.throwIfAborted();
    Object.assign(answers, { table: null, names: [], notice: "" });
    throw Object.assign(error, { field: error.field ?? "reading" });
  }
}

export async function askFit(signal) {
  const facts = factsOf(answers);
  const data = dataUpload(answers.table, facts);
  const options = controlOptions(facts);
  const { result, names } = await (options.model
    ? fit(data, options, facts, signal)
    : compare(data, options, signal));
  Object.assign(answers, { result, names });
  if (state.member >= (idsOf(result.reply)?.length ?? 0)) state.member = null;
}

async function fit(data, controls, facts, signal) {
  const { rules, shared } = modelSettings();
  const askNames = async () => {
    const upload = withOptions(data, {
      model: controls.model,
      missing: "drop",
      loss: controls.loss,
    });
    const named = remembered("names", callForJson, "v1/parameters/file", { upload, signal });
    // The fit says better what is wrong.
    const { parameters } = await named.catch(() => ({}));
    signal.throwIfAborted();
    return parameters;
  };
  try {
    const options = {
      ...controls,
      ...parameterOptions(rules.length || shared ? await askNames() : null, facts),
    };
    const typed = valueOf("options");
    const history = "include" in typedOptions(typed) ? {} : { include: ["history"] };
    const upload = withOptions(data, { ...options, ...history }, typed);
    const reply = await remembered("fit", callForJson, "v1/fit/file", { upload, signal });

    const sent = { ...typedOptions(typed), ...options };
    const plain = { ...sent, include: undefined, predict: undefined };
    const request = { path: "v1/fit/file", query: {}, upload: withOptions(data, options, typed) };
    const names = new Set(fitsOf(reply).flatMap((own) => Object.keys(own.parameters)));
    const hasDates = columnsAs("x", answers.table).some(({ kind }) => kind === "date");
    const result = {
      reply,
      request,
      options: sent,
      plain: withOptions(data, plain),
      hasDates,
    };
    return { result, names: names.size ? [...names] : ((await askNames()) ?? []) };
  } catch (error) {
    signal.throwIfAborted();
    answers.names = (await askNames()) ?? [];
    throw error;
  }
}

async function compare(data, options, signal) {
  const ask = async (member) => {
    const request = {
      path: "v1/compare/file",
      query: { member },
      upload: withOptions(data, options),
    };
    return [
      request,
      await remembered("compare", callForJson, request.path, { ...request, signal }),
    ];
  };
  const [request, reply] = await ask(state.member ?? 0).catch((error) => {
    // The data may now have fewer groups.
    if (error.field !== "member") throw error;
    state.member = null;
    return ask(0);
  });
  const [best] = reply.ranking;
  if (!best) throw Refusal.of(reply.failed[0].error);
  const plain = withOptions(data, { ...options, model: best.model });
  return { result: { reply, request, options, plain }, names: Object.keys(best.fit.parameters) };
}

/** A comparison is always of one data set. */
export const shownMember = () => answers.result?.request.query.member ?? state.member;

/** The query of the picture that goes with the result. */
export function pictureQuery() {
  const member = shownMember();
  return { ...read("plot", factsOf(answers)), ...(member === null ? {} : { member }) };
}

/** Whether the picture is of so many fits that it takes its own width, to lay them out as a plate. */
export const isPlate = () =>
  state.member === null && answers.result.reply.results?.length > MOST_IN_COLUMN;

/** A fit stands even if it cannot be drawn. */
export async function askPicture(width, signal) {
  const query = { ...pictureQuery(), ...(isPlate() ? {} : { width }) };
  const options = { upload: answers.result.plain, query, signal };
  try {
    const picture = await remembered("picture", callForBlob, "v1/plot/file", options);
    Object.assign(answers, { picture, pictureFailure: null });
  } catch (error) {
    signal.throwIfAborted();
    Object.assign(answers, { picture: null, pictureFailure: error });
  }
}

/** The ids of a reply's data sets, if it has several. */
export const idsOf = (reply) => (reply?.ids ?? reply?.results?.map(({ id }) => id))?.map(String);

export const fitsOf = (reply) => reply.results?.flatMap((own) => own.fit ?? []) ?? [reply];

/** The one fit that the page describes, if there is one. */
export function shownFit() {
  const reply = answers.failure ? undefined : answers.result?.reply;
  if (reply?.ranking) return reply.ranking[0].fit;
  if (!reply?.results) return reply;
  return reply.results[reply.results.length === 1 ? 0 : state.member]?.fit;
}
