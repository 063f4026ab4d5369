// A worker whose handler receives one message, and then waits for the parent to kill it.
import { createQueue } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "../../../../../examples/shop/schema.js";
import { input, tell, told } from "../../../../support/child.js";

const queue = createQueue(schema);
const note = queue.message<string>("note");

await queue
  .worker(drizzle(input.url))
  .handle(queue.define("flow"), async (job) => {
    const { data } = await job.receive("first", note);
    await Promise.all([tell("received", { data }), told("never")]);
  })
  .start();
