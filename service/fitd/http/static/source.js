// Where the data come from: pasted cells, a chosen or dropped file, or an example.

import { Refusal, callForBlob } from "./api.js";
import { $, link, setValue, show } from "./dom.js";
import { destination, reset } from "./fields.js";
import { blankState, change, state } from "./state.js";

const EXAMPLES = [
  { title: "One dose-response curve", file: "example-dose.tsv", model: "four_pl" },
  { title: "An assay of three compounds", file: "example-assay.tsv", model: "four_pl" },
  { title: "A spectrum", file: "example-spectrum.tsv", model: "peaks" },
  { title: "A noisy sine", file: "example-sine.tsv", model: "polynomial" },
];

const blobs = new WeakMap();

/** The data as a file, which is the same object for as long as they are the same. */
export function sourceFile() {
  const { source } = state;
  if (source.file) return source.file;
  if (source.name) {
    const remedy = "Load the data again: your choices are kept.";
    throw new Refusal(`The browser could not keep ${source.name}. ${remedy}`, { field: "file" });
  }
  if (!source.text.trim())
    throw new Refusal("Paste some cells, or choose a file.", { field: "file" });
  if (!blobs.has(source)) blobs.set(source, new Blob([source.text]));
  return blobs.get(source);
}

/** Start afresh from an example. */
export async function loadExample({ file, model } = EXAMPLES[0]) {
  const text = await (await callForBlob(`static/${file}`)).text();
  const fields = { "model.type": model, csv_decimal: state.fields.csv_decimal };
  Object.assign(state, blankState(), { source: { text, isExample: true }, fields });
}

/** How one file is written says nothing of another. */
function replaceSource(source) {
  if (source.name !== state.source?.name && !isLost())
    reset((control) => destination(control) === "reading");
  state.source = source;
}

const isLost = () => state.source?.name && !state.source.file;

/** The bytes are copied, since a browser refuses to send a file that has been saved again since. */
async function useFile(file) {
  const copy = new Blob([await file.arrayBuffer()]);
  change(() => replaceSource({ name: file.name, file: copy }));
}

export function drawSource() {
  setValue($("cells"), state.source?.text ?? "");
  $("file-name").textContent = state.source?.name ?? "";
}

export function listenToSource(onFailure) {
  const take = (file) => {
    const unread = new Refusal(`${file?.name} cannot be opened. Choose a file.`, { field: "file" });
    if (file) useFile(file).catch(() => onFailure(unread));
  };
  $("cells").addEventListener("input", () =>
    change(() => (state.source = { text: $("cells").value })),
  );
  // The first paste replaces the example, instead of landing in the middle of it.
  $("cells").addEventListener("paste", () => state.source?.isExample && $("cells").select());
  $("paste").addEventListener("click", () => {
    change(() => replaceSource({ text: "" }));
    $("cells").focus();
  });

  $("choose").addEventListener("click", () => $("file").click());
  $("file").addEventListener("change", () => {
    take($("file").files[0]);
    // So that the same file can be chosen again once it has been edited.
    $("file").value = "";
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") take(event.dataTransfer.files[0]);
    });
  }

  const load = (example) => {
    $("output").ariaBusy = "true";
    loadExample(example).then(() => change(), onFailure);
  };
  show(
    $("examples"),
    EXAMPLES.map((example) => link(example.title, () => load(example))),
  );
}
