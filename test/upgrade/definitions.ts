// The app's jobs, which both the release that stored the fixture and today's build define.
import type { Queue } from "drizzle-jobs";
import { z } from "zod";

/** Longer than a day, since the test loads the fixture up to a day later than it was made. */
export const LONG = "10d";

export const TRACE = { traceparent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01" };

export const PAYLOADS = [null, "123", 0.1, { text: "“é” 🙂\n'", list: [2 ** 53 - 1, null, {}] }];

/** Nearly every job's payload is a label, by which the test knows it. */
export function defineJobs(queue: Queue<{ orderId?: number }>) {
  const tenantOf = (label: string) => label.split(" ")[0];
  return {
    plain: queue.define("plain"),
    payloads: queue.define("payloads", { link: () => ({ orderId: 1 }) }),
    history: queue.define("history", { result: z.string(), maxAttempts: 2, backoff: 0 }),
    flaky: queue.define("flaky", { backoff: LONG }),
    slow: queue.define("slow", { backoff: LONG, timeout: "1s" }),
    leased: queue.define("leased"),
    suspect: queue.define("suspect"),
    killer: queue.define("killer", { maxLostWorkers: 3 }),
    quick: queue.define("quick"),
    keyed: queue.define("keyed"),
    fifo: queue.define("fifo", { maxAttempts: 1 }),
    parent: queue.define("parent", { result: z.string(), maxAttempts: 1 }),
    child: queue.define("child"),
    perTenant: queue.define("per-tenant", {
      keyLimit: { key: tenantOf, rate: { max: 1, per: LONG } },
    }),
    rated: queue.define("rated", { limit: { rate: { max: 1, per: LONG } } }),
    single: queue.define("single", { limit: { concurrency: 1 } }),
    paused: queue.define("paused"),
    declared: queue.define("declared", { schedule: { cron: "@daily", payload: "declared" } }),
    scheduled: queue.define("scheduled"),
  };
}
