// A control changes the state (state.js). The service is asked about it (answers.js), and the page
// is drawn from the two (draw.js).

import { answers, askFit, askPicture, askTable } from "./answers.js";
import { useKey } from "./api.js";
import { listenToDerived } from "./derived.js";
import { $ } from "./dom.js";
import { listenToDownloads } from "./downloads.js";
import { draw } from "./draw.js";
import { listenToFields } from "./fields.js";
import { listenToParameters } from "./parameters.js";
import { listenToSliders } from "./sliders.js";
import { listenToSnippets } from "./snippets.js";
import { listenToSource, loadExample } from "./source.js";
import { change, onChange, state } from "./state.js";
import { restore, save } from "./storage.js";

// Long enough to wait for the next key, and too short to notice.
const PAUSE_MS = 120;
// The narrowest picture that the service draws, and the widest that is pleasant to read.
const PLOT_WIDTHS = [320, 780];

let running = new AbortController();
let drawnWidth;

function plotWidth() {
  const [least, most] = PLOT_WIDTHS;
  // In steps, so that a scroll bar that comes or goes does not redraw it.
  return Math.max(least, Math.min(most, 20 * Math.floor($("figure").clientWidth / 20 - 0.5)));
}

/** Abandon the update under way, so that its replies can never be shown, and start another. */
function schedule() {
  running.abort();
  const { signal } = (running = new AbortController());
  drawnWidth = plotWidth();
  save();
  draw(true);
  setTimeout(() => update(signal).catch((error) => signal.aborted || fail(error)), PAUSE_MS);
}

async function update(signal) {
  signal.throwIfAborted();
  if (!state.source) await loadExample();
  await askTable(signal);
  save();
  draw(true);
  await askFit(signal);
  answers.failure = null;
  draw(true);
  await askPicture(drawnWidth, signal);
  draw(false);
}

function fail(error) {
  answers.failure = error;
  draw(false);
  if (error.field === "key") $("key").select();
}

if (!restore()) state.fields.csv_decimal = (1.5).toLocaleString().includes(",") ? "," : ".";
onChange(schedule);
listenToSource(fail);
listenToFields();
listenToSliders();
listenToParameters();
listenToDerived();
listenToDownloads();
listenToSnippets();

$("skip").addEventListener("click", () => $("status").focus());
$("controls").addEventListener("submit", (event) => event.preventDefault());
$("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  change(() => useKey($("key").value));
});
// These are drawn only while they are open.
for (const id of ["reading", "convergence"]) {
  $(id).addEventListener("toggle", () => draw($("output").ariaBusy === "true"));
}
addEventListener("resize", () => plotWidth() !== drawnWidth && change());

schedule();
