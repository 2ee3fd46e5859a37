// A request as a curl command and as a Python script. Neither holds the API key.

const LONGEST = 100_000;
const PYTHON_WORDS = { null: "None", true: "True", false: "False" };

/** JSON with each list on one line, or with `words`, Python, whose strings are quoted alike. */
function literal(value, words = {}, indent = "") {
  if (Array.isArray(value)) return `[${value.map((item) => literal(item, words)).join(", ")}]`;
  if (value === null || typeof value === "boolean") return words[value] ?? String(value);
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = `${indent}    `;
  const lines = Object.entries(value)
    .filter(([, item]) => item !== undefined)
    .map(([name, item]) => `${inner}${JSON.stringify(name)}: ${literal(item, words, inner)}`);
  return `{\n${lines.join(",\n")}\n${indent}}`;
}

export function snippets({ path, body }, needsKey) {
  const url = new URL(path, document.baseURI).href;
  const inline = body.y.length * (Object.keys(body.x).length + 1) * 10 < LONGEST;
  const note = inline ? [] : ["# The data are too long to show: download request.json above."];

  // The shell expands nothing in a quoted here-document, and no line of JSON can end it.
  const curl = [
    ...note,
    `curl '${url.replaceAll("'", "%27")}' -H 'Content-Type: application/json' \\`,
    ...(needsKey ? ['  -H "Authorization: Bearer $FITD_API_KEY" \\'] : []),
    inline ? `  --data-binary @- <<'END'\n${literal(body)}\nEND` : "  --data-binary @request.json",
  ];
  const python = [
    ...note,
    "import json",
    ...(needsKey ? ["import os"] : []),
    "from urllib.request import Request, urlopen",
    "",
    `body = ${inline ? literal(body, PYTHON_WORDS) : 'json.load(open("request.json", "rb"))'}`,
    'headers = {"Content-Type": "application/json"}',
    ...(needsKey ? ['headers["Authorization"] = "Bearer " + os.environ["FITD_API_KEY"]'] : []),
    `request = Request(${JSON.stringify(url)}, json.dumps(body).encode(), headers)`,
    "reply = json.load(urlopen(request))",
    "print(json.dumps(reply, indent=2))",
  ];
  return { curl: `${curl.join("\n")}\n`, python: `${python.join("\n")}\n` };
}
