// A worker whose "flow" jobs call three children. It runs none of those.
import { createQueue } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "../../../../../examples/shop/schema.js";
import { input } from "../../../../support/child.js";

const queue = createQueue(schema);
const double = queue.define<number>("double");

await queue
  .worker(drizzle(input.url))
  .handle(queue.define("flow"), (job) => job.callMany("all", double, [1, 2, 3]))
  .start();
