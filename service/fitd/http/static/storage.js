// Keeps the state through a reload or a visit to another page, for as long as the tab is open.

import { state } from "./state.js";

// Two services may be mounted on one origin.
const CHOICES = `fitd choices ${location.pathname}`;
const SOURCE = `fitd source ${location.pathname}`;
// Browsers allow about 5 million characters, and Base64 takes four for three bytes.
const MOST_BYTES = 3_500_000;

/** Storage may be full or switched off, and the page must work without it. */
function store(key, value) {
  try {
    sessionStorage.removeItem(key);
    if (value) sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // `restore` finds nothing, and says so.
  }
}

function stored(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

let saved;

export function save() {
  const { source, ...choices } = state;
  if (!source) return;
  store(CHOICES, { ...choices, source: { name: source.name ?? "the pasted cells" } });
  if (source === saved) return;
  saved = source;
  store(SOURCE, source.text?.length < MOST_BYTES ? source : null);
  if (!(source.file?.size < MOST_BYTES)) return;
  const reader = new FileReader();
  reader.onload = () =>
    source === saved && store(SOURCE, { name: source.name, base64: reader.result.split(",")[1] });
  reader.readAsDataURL(source.file);
}

/** Whether there was anything to restore. */
export function restore() {
  const choices = stored(CHOICES);
  if (!choices) return false;
  Object.assign(state, choices);
  const { text, name, base64 } = stored(SOURCE) ?? {};
  if (text !== undefined) state.source = { text };
  if (base64 !== undefined) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    state.source = { name, file: new Blob([bytes]) };
  }
  saved = state.source;
  return true;
}
