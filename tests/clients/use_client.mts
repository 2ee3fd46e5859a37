// A typed fit and a batch, through the types that openapi-typescript generates.

import createClient from "openapi-fetch";
import type { paths } from "./fitd.mjs";

declare const process: { argv: string[] };

function expect(value: number | undefined, wanted: number) {
  if (!(Math.abs((value ?? NaN) - wanted) < 1e-9)) throw new Error(`${value} is not ${wanted}`);
}

const client = createClient<paths>({ baseUrl: process.argv[2] });
const x = [0, 1, 2, 3, 4];

const fit = await client.POST("/v1/fit", {
  body: { x, y: [1, 2, 5, 10, 17], model: { type: "polynomial", degree: 2 }, loss: "l1" },
});
expect(fit.data?.parameters["x^2"].value, 1);

const batch = await client.POST("/v1/fit/batch", {
  body: { x, datasets: [{ id: "good", y: [1, 3, 5, 7, 9] }, { id: "short", y: [1] }] },
});
expect(batch.data?.results[0].fit?.coefficients[1], 2);
expect(batch.data?.results[1].error?.status, 422);

// @ts-expect-error: the types know which losses exist.
const refused = await client.POST("/v1/fit", { body: { x, y: x, loss: "l3" } });
expect(refused.error?.status, 422);

console.log("The TypeScript client works.");
