// A worker whose handler is in the middle of an await that is no step when its job parks.
import { createQueue } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "../../../../examples/shop/schema.js";
import { input, tell, told } from "../../../support/child.js";

const queue = createQueue(schema);
const note = queue.message("note");

const worker = queue
  .worker(drizzle(input.url))
  .handle(queue.define("flow"), (job) =>
    Promise.race([(async () => await job.receive("withdrawal", note))(), told("never")]),
  )
  .on("parked", () => tell("parked"));
process.on("SIGTERM", () => worker.stop().then(() => process.exit(0)));
await worker.start();
