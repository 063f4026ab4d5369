// Cancels jobs one by one. Like many a web server, it has not loaded their definition, unless it is told to.
import { createQueue } from "drizzle-jobs";
import * as schema from "../../../../examples/shop/schema.js";
import { appPool } from "../../../support/app-pool.js";
import { input, tell } from "../../../support/child.js";

const { db, end } = appPool("pg", input.url, 1);
const queue = createQueue(schema);
if (input.defines) queue.define("ship", { onCancelled: queue.define("undo") });
let count = 0;
for (const id of input.ids) {
  count += await (id % 2 ? queue.cancel(db, id) : db.transaction((tx) => queue.cancel(tx, id)));
}
await tell("done", { count });
await end();
