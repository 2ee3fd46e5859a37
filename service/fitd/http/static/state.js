// All that the user has chosen. Controls only change it, and are drawn from it.

export const blankState = () => ({
  /** Pasted `{text}`, or a chosen `{name, file}`. After a reload, a large file has only its name. */
  source: null,
  /** By a control's name, its text or its tick. One that is absent has its default in index.html. */
  fields: {},
  /** The columns that `roles` refers to, each as `{number, key}`. */
  columns: [],
  /** By a column's number, the field that it is sent in. Null takes the service's defaults. */
  roles: null,
  /** Whether the model is an example's, which is no guess at what other data need. */
  isExampleModel: true,
  /** By the type of model, what `modelSettings` describes. */
  models: {},
  /** The index of the one fit of a batch that is shown, or null for all. */
  member: null,
  showsRules: false,
});

export const state = blankState();

/**
 * What is said in terms of the model's parameters, and so means nothing to another model.
 * `rules` are `{name, start, min, max, fixed}`, and `derived` are `{name, formula}`, all as typed.
 * One that names data sets, and so goes with them, has `isRatio`.
 * `shared` is a list of names if a batch is fitted together, and otherwise null.
 */
export const blankSettings = () => ({ rules: [], shared: null, derived: [] });

export function modelSettings() {
  return (state.models[state.fields["model.type"]] ??= blankSettings());
}

export function removeRatios(settings) {
  settings.derived = settings.derived.filter(({ isRatio }) => !isRatio);
}

export function setRule(name, part, text) {
  const { rules } = modelSettings();
  const rule = rules.find((own) => own.name === name) ?? rules[rules.push({ name }) - 1];
  rule[part] = text;
  if (text === "") delete rule[part];
  if (Object.keys(rule).length === 1) rules.splice(rules.indexOf(rule), 1);
}

let listener;
export const onChange = (next) => (listener = next);

/** Apply `edit` to the state, and bring the page up to date. */
export function change(edit = () => {}) {
  edit();
  listener();
}
