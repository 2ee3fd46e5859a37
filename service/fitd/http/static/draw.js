// Draws the whole page from the state and the service's answers.

import { answers, idsOf, isPlate, shownFit, shownMember } from "./answers.js";
import { drawBatch, drawMembers } from "./batch.js";
import { columnsAs, drawColumns, drawReading } from "./columns.js";
import { drawConvergence } from "./convergence.js";
import { drawDerived } from "./derived.js";
import { $, all } from "./dom.js";
import { drawDownloads } from "./downloads.js";
import { drawFields } from "./fields.js";
import { drawModel, drawRanking } from "./model.js";
import { drawFailure, drawWarnings } from "./notes.js";
import { drawParameters } from "./parameters.js";
import { drawReadings } from "./readings.js";
import { factsOf } from "./request.js";
import { drawSliders } from "./sliders.js";
import { drawSnippets } from "./snippets.js";
import { drawSource } from "./source.js";
import { state } from "./state.js";
import { drawPicture, drawSummary, statusOf } from "./summary.js";

/** `isBusy` says that the answers are still those to an earlier state. */
export function draw(isBusy) {
  const { catalogue, table, sheets, names, result, failure } = answers;
  const facts = factsOf(answers);
  const fit = shownFit();

  drawSource();
  drawReading(table, sheets);
  drawColumns(table);
  drawModel(catalogue ?? {}, columnsAs("x", table)[0]?.name);
  drawFields(facts);
  drawSliders(fit?.selection);
  $("data-notice").textContent = answers.notice;
  $("key-form").hidden = failure?.field !== "key";

  // The parts that have controls are drawn with or without a result.
  const current = failure ? null : result;
  const ids = idsOf(result?.reply);
  const id = ids?.[shownMember()];
  const confidence = result?.options.confidence ?? 0.95;
  const shown = {
    names,
    fit,
    joint: current?.reply.joint,
    ids,
    id,
    confidence,
    isBatch: facts.batch === "yes",
  };
  drawParameters(shown);
  drawDerived(shown);
  drawReadings(current, id);
  drawSummary(fit ?? shown.joint);
  drawConvergence(fit);

  const usersNames = [...(table?.columns.map(({ name }) => name) ?? []), ...names];
  drawFailure(failure, usersNames);
  drawWarnings(current?.reply ?? {}, fit, usersNames);
  if (current) drawResult(current);
  for (const part of all(".result")) part.inert = !current;
  $("status").textContent = isBusy
    ? "Fitting…"
    : current
      ? statusOf(current.reply, fit)
      : "No result.";
  $("output").ariaBusy = String(isBusy);
}

let drawn = [];

/** These parts stay, greyed, when a later request fails, so that the page does not jump. */
function drawResult(result) {
  const { reply, request, options } = result;
  // A plate's table is too large to draw again at every key.
  const inputs = [result, state.member, answers.picture, answers.pictureFailure];
  if (inputs.every((input, index) => input === drawn[index])) return;
  drawn = inputs;
  drawMembers(reply);
  drawPicture(answers.picture, answers.pictureFailure, reply.columns, isPlate());
  drawRanking(reply);
  drawBatch(reply, options.confidence);
  drawDownloads(result);
  drawSnippets(request);
}
