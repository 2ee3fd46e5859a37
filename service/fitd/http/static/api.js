// Calls to the service. Addresses are relative, so that the page works under a proxy's prefix.

/** A reason why there is no result. `place` names the controls that it is shown beside. */
export class Refusal extends Error {
  constructor(message, place) {
    super(message);
    this.place = place;
  }
}

/** The controls that set each field of a request. The options box may set any other. */
export const PLACES = new Map([
  ...["x", "y", "weights", "sigma", "missing"].map((field) => [field, "columns"]),
  ...["model", "loss", "penalty", "method"].map((field) => [field, field]),
]);

let key = "";
export const hasKey = () => key !== "";
export const useKey = (typed) => (key = typed.trim());

/** GET without a body; POST with a form or a JSON document. `place` takes unplaced errors. */
export async function call(path, { body, signal, place = "output" } = {}) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const isJson = body && !(body instanceof FormData);
  if (isJson) headers["Content-Type"] = "application/json";
  const content = isJson ? JSON.stringify(body) : body;
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: content, signal });
  if (response.ok) return response;
  if (response.status === 401) throw new Refusal("That key was not accepted.", "key");

  // A proxy's error is not JSON.
  const problem = await response.json().catch(() => ({}));
  const message = problem.detail ?? `The service answered ${response.status}.`;
  if (response.status >= 500) throw new Refusal(message, "output");
  const fault = problem.errors?.[0];
  const steps = fault?.pointer.split("/") ?? [];
  // The service words this common one for those who write JSON.
  if (fault?.message === "missing value") {
    const remedy = 'Fill it, or tick "Skip rows with empty cells".';
    throw new Refusal(`Row ${Number(steps.at(-1)) + 1} below the header has an empty cell. ${remedy}`, "columns");
  }
  const isTyped = isJson && Object.hasOwn(body, steps[1]);
  throw new Refusal(message, PLACES.get(steps[1]) ?? (isTyped ? "options" : place));
}

export const callForJson = async (path, options) => (await call(path, options)).json();
