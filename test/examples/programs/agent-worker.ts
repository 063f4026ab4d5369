// The example agent's worker, with a model that stalls after two words until the parent kills it.
import { drizzle } from "drizzle-orm/node-postgres";
import { agentWorker } from "../../../examples/agent/agent.js";
import * as schema from "../../../examples/shop/schema.js";
import { input, told } from "../../support/child.js";

await agentWorker(drizzle(input.url, { schema }), async function* () {
  for (const text of ["One ", "two "]) yield { type: "text", text };
  await told("never");
}).start();
