// A worker whose stream gives two chunks, and then waits for the parent to kill it.
import { createQueue } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "../../../../../examples/shop/schema.js";
import { input, told } from "../../../../support/child.js";

const queue = createQueue(schema);

await queue
  .worker(drizzle(input.url))
  .handle(queue.define("flow"), (job) =>
    job.stream("answer", async function* () {
      yield* ["lost", "words"];
      await told("never");
    }),
  )
  .start();
