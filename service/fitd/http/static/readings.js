// Values read off the curve: x from readings of y, or y at values of x.

import { $, showTable } from "./dom.js";
import { digitsFor, format, formatDate, formatInterval, percent } from "./numbers.js";

const STATUSES = {
  inside: "",
  below: "below the data",
  above: "above the data",
  unreachable: "the curve never reaches it",
};

/** A record for each answer in a reply. A reading that several x give has one for each. */
export function readingsOf({ reply, options: { predict } }) {
  const members = reply.results ?? [{ id: null, fit: reply }];
  return members.flatMap(({ id, fit }) => {
    const found = fit?.predictions;
    if (!found) return [];
    if (!found.status) {
      const bands = (index) => ({
        interval: found.confidence?.[index],
        prediction: found.prediction?.[index],
      });
      return found.y.map((value, index) => ({
        id,
        given: predict.x[index],
        value,
        ...bands(index),
      }));
    }
    return found.status.flatMap((status, index) =>
      (found.x[index]?.length ? found.x[index] : [null]).map((value, root) => {
        return {
          id,
          given: predict.y[index],
          value,
          interval: found.intervals?.[index]?.[root],
          status,
        };
      }),
    );
  });
}

/** `id` limits a batch's to one data set. */
export function drawReadings(result, id) {
  const readings = result
    ? readingsOf(result).filter((own) => id === undefined || String(own.id) === id)
    : [];
  const level = percent(result?.options.confidence ?? 0.95);
  const isInverse = Boolean(result?.options.predict?.y);
  const headings = isInverse
    ? ["Reading", "x", `${level} interval`, { heading: "Note", className: "notes" }]
    : ["x", "y", `${level} interval`, "For a new reading"];
  const write = isInverse && result.hasDates ? formatDate : format;
  const row = ({ given, value, interval, prediction, status }) => [
    String(given),
    write(value, digitsFor(interval, 5)),
    formatInterval(interval, 4, write),
    isInverse ? STATUSES[status] : formatInterval(prediction, 4),
  ];
  const hasIds = Boolean(result?.reply.results);
  showTable(
    $("readings"),
    hasIds ? ["Name", ...headings] : headings,
    readings.map((reading) => (hasIds ? [String(reading.id), ...row(reading)] : row(reading))),
  );
}
