// A worker whose jobs each note a few messages, and end as soon as none is there.
import { createQueue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "../../../../../examples/shop/schema.js";
import { input, tell } from "../../../../support/child.js";

const queue = createQueue(schema);
const note = queue.message<string>("note");

await queue
  .worker(drizzle(input.url), { lease: "1s", pollInterval: 50, logger: false })
  .handle(queue.define("flow"), async (job) => {
    for (let n = 0; n < 3; n++) {
      const got = await job.receive(n, note, { timeout: 0 });
      if (!got) return job.id % 2 ? job.complete(() => {}) : undefined;
      const write = (tx) => tx.execute(sql`insert into collected values (${got.data})`);
      await job.step(`note ${n}`, (tx) => write(tx).then(() => {}), { transaction: true });
    }
    return job.restart(null);
  })
  .start();
await tell("ready");
