import type { Batch, BatchHandler, BatchOptions, WorkerOptions } from "drizzle-jobs";
import { eventually, gate } from "../../support/events.js";
import { openShop } from "../../support/shop.js";

export const payloadsOf = (batch: Batch) => batch.jobs.map((job) => job.payload);

/** A shop with one definition, whose workers note the payloads of each batch in `seen`. */
export async function openBatches(definition = {}) {
  const shop = await openShop();
  const job = shop.queue.define("job", { backoff: "1h", ...definition });
  const seen = [];
  const batcher = (
    handler: BatchHandler = () => {},
    options: BatchOptions = {},
    settings: WorkerOptions = {},
  ) => {
    const noting = (batch) => {
      seen.push(payloadsOf(batch));
      return handler(batch);
    };
    return shop.worker(settings).handleBatch(job, noting, options);
  };
  const add = (payloads, options?) => job.enqueueMany(shop.db, payloads, options);
  const sizes = () => seen.map((batch) => batch.length);
  return { ...shop, job, seen, sizes, batcher, add };
}

/** A handler that keeps the first batch in `held` until `proceed`, and then goes on with `rest`. */
export function holdingFirst(rest: BatchHandler = () => {}) {
  const [first, go] = [gate<Batch>(), gate()];
  const handler = async (batch) => {
    first.open(batch);
    await go.opened;
    return rest(batch);
  };
  return { handler, held: first.opened, proceed: go.open };
}

/** A `by` with one key. `sawAll(n)` resolves once a worker has looked at `n` different payloads. */
export function watchingKey() {
  const looked = new Set();
  const by = (payload) => {
    looked.add(payload);
    return "one";
  };
  const sawAll = (count: number) =>
    eventually(() => {
      if (looked.size < count) throw new Error(`It has looked at ${looked.size} jobs.`);
    });
  return { by, sawAll };
}

export function throwOn(bad: unknown, error = new Error("Bad job")) {
  return (batch: Batch) => {
    if (payloadsOf(batch).includes(bad)) throw error;
  };
}
