// Calls to the service. Addresses are relative, so that the page works under any prefix.

/** Why there is no answer. `field` names the control at fault, and `remedy` is the API's. */
export class Refusal extends Error {
  constructor(message, { field, remedy, mayRetry = false } = {}) {
    super(message);
    Object.assign(this, { field, remedy, mayRetry });
  }

  /** From the API's problem document. */
  static of({ detail, status, errors, remedy }) {
    const steps = errors?.[0].pointer.split("/").slice(1);
    const field = steps?.map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~")).join(".");
    return new Refusal(detail, { field, remedy, mayRetry: status >= 500 || status === 408 });
  }
}

let key = "";
export const hasKey = () => key !== "";
export const useKey = (typed) => (key = typed.trim());

function headers() {
  if (/[^ -~]/.test(key)) {
    const message =
      "That key has a character that keys do not, such as a curly quote. Type it again.";
    throw new Refusal(message, { field: "key" });
  }
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/** `upload` is a file and a list of `[name, text]` fields. Without one, the request is a GET. */
export async function call(path, { upload, query = {}, signal } = {}) {
  const options = { headers: headers(), signal };
  if (upload) {
    Object.assign(options, { method: "POST", body: new FormData() });
    for (const [name, value] of [["file", upload.file], ...upload.fields])
      options.body.append(name, value);
  }
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Refusal("The service did not answer. Check that it is running.", { mayRetry: true });
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw new Refusal(key ? "That key was not accepted." : "Enter the API key above.", {
      field: "key",
    });
  }
  // A proxy's error is not JSON.
  const problem = await response.json().catch(() => null);
  throw Refusal.of({
    detail: `The service answered ${response.status}.`,
    status: response.status,
    ...problem,
  });
}

export function address(path, query) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(query);
  return url.href;
}

export const callForJson = async (path, options) => (await call(path, options)).json();
export const callForBlob = async (path, options) => (await call(path, options)).blob();
