// Every change leads to one `update`, which reads the table, fits it and shows the result.

import { Refusal, callForJson, hasKey, useKey } from "./api.js";
import * as controls from "./controls.js";
import { $ } from "./dom.js";
import { download, picture } from "./downloads.js";
import { showFit, showNotes, showPlot, showRanking } from "./results.js";
import { snippets } from "./snippets.js";

const PAUSE_MS = 120;

let catalogue;
let unread = pasted();
let result;
let running = new AbortController();

function pasted() {
  return new File([$("cells").value], "cells.txt");
}

/** Abandon the update under way, so that its replies can never be shown, and start another. */
function schedule() {
  running.abort();
  const { signal } = (running = new AbortController());
  controls.reveal();
  $("output").ariaBusy = "true";
  $("status").textContent = "Fitting…";
  setTimeout(async () => {
    const failure = await update(signal).catch((error) => error);
    if (signal.aborted) return;
    if (failure) showFailure(failure);
    for (const part of document.querySelectorAll(".result")) part.inert = Boolean(failure);
    $("output").ariaBusy = "false";
  }, PAUSE_MS);
}

async function update(signal) {
  const current = async (pending) => {
    const value = await pending;
    signal.throwIfAborted();
    return value;
  };
  signal.throwIfAborted();
  if (!catalogue) {
    catalogue = await current(callForJson("v1/models", { signal }));
    controls.showCatalogue(catalogue);
  }
  $("key-form").hidden = $("retry").hidden = true;
  if (unread) {
    if (!unread.size) throw new Refusal("Paste some cells, or choose a file that has some.", "data");
    const body = new FormData();
    body.set("file", unread);
    if (!$("workbook").hidden) body.set("sheet", $("sheet").value);
    controls.showColumns(await current(callForJson("v1/table", { body, signal, place: "data" })));
    unread = null;
  }
  controls.reveal();

  const request = controls.readRequest();
  const body = { ...request.body, include: ["history"].concat(request.body.include ?? []) };
  const reply = await current(callForJson(request.path, { body, signal }));
  showRanking(reply, choose);
  const best = reply.ranking?.[0];
  if (reply.ranking && !best) throw new Refusal(reply.failed[0].error.detail, "model");
  const { fit, model } = best ?? { fit: reply, model: body.model };
  result = { request, reply, fit, fitBody: decided({ ...request.body, model }, fit.selection) };
  showFit(fit, body.confidence);
  controls.showSelection(fit.selection);
  for (const [id, text] of Object.entries(snippets(request, hasKey()))) $(id).value = text;

  const width = Math.max(320, Math.min($("figure").clientWidth, 760));
  const description = `${request.yName} against ${Object.keys(body.x).join(", ")}, with the fit and its residuals`;
  showPlot(await current(picture(result, { width }, signal)), description);
}

/** The same fit with its automatic choices written in, so that the plot need not search again. */
function decided({ model, penalty, ...rest }, { degree = model.degree, lambda = penalty?.lambda } = {}) {
  return { ...rest, model: { ...model, degree }, penalty: penalty && { ...penalty, lambda } };
}

function showFailure(error) {
  const { message, place } =
    error instanceof Refusal ? error : { message: `The request failed: ${error.message}`, place: "output" };
  if (place === "key" && !hasKey()) showNotes("Enter the API key above.", "error", []);
  else showNotes("No result.", "error", [{ message, place }]);
  $("retry").hidden = place !== "output";
  if (place === "key") {
    $("key-form").hidden = false;
    $("key").select();
  }
}

function choose(model) {
  controls.chooseModel(model);
  $("model").focus({ preventScroll: true });
  schedule();
}

function useFile() {
  unread = $("file").files[0] ?? unread;
  $("cells").value = $("sheet").value = "";
}

$("controls").addEventListener("input", ({ target }) => {
  if (target.id === "cells") {
    unread = pasted();
    $("file").value = "";
  } else if (target.id === "file") useFile();
  else if (target.id === "sheet") unread = $("file").files[0];
  else controls.follow(target);
  schedule();
});
// So that the same file can be chosen again once it has been edited.
$("file").addEventListener("click", ({ target }) => (target.value = ""));
// The first paste replaces the example, instead of landing in the middle of it.
$("cells").addEventListener("paste", ({ target }) => {
  if (target.value === target.defaultValue) target.select();
});
$("controls").addEventListener("submit", (event) => event.preventDefault());
$("retry").addEventListener("click", schedule);
$("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey($("key").value);
  schedule();
});

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type !== "drop") return;
    $("file").files = event.dataTransfer.files;
    useFile();
    schedule();
  });
}

$("downloads").addEventListener("click", ({ target }) => {
  if (target.value && result) download(target.value, result).catch(showFailure);
});
for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", () => {
    $(button.dataset.copy).select();
    // navigator.clipboard is missing on plain HTTP, which is how a service on a LAN is reached.
    document.execCommand("copy");
  });
}

schedule();
