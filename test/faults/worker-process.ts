import { setTimeout as sleep } from "node:timers/promises";
import type { Job } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import { orders } from "../../examples/shop/schema.js";
import { input, tell, told } from "../support/child.js";
import { type JobName, openApp } from "./app.js";

type Tx = Pick<NodePgDatabase, "update" | "execute">;
type OrderJob = Job<{ orderId: number }, unknown, Tx>;

const { db, queue, definitions, occupy, end } = openApp(input);

/** Adds one cent to the order, so its total is the number of commits. */
async function credit(tx: Tx, job: OrderJob) {
  const totalCents = sql`${orders.totalCents} + 1`;
  await tx.update(orders).set({ totalCents }).where(eq(orders.id, job.payload.orderId));
}

/** Holds the handler until the test lets it go, whatever its signal says. */
async function wait({ id, signal }: OrderJob) {
  if (input.waits === false) return;
  signal.addEventListener("abort", () => tell("aborted", { id, code: signal.reason.code }));
  const released = told(`go ${id}`);
  await tell("waiting", { id });
  await released;
}

const handlers: Record<JobName, (job: OrderJob) => unknown> = {
  credit: (job) => job.complete((tx) => credit(tx, job)),
  return: () => {},
  wait,
  "wait, then credit": (job) => wait(job).then(() => handlers.credit(job)),
  "credit, then wait": (job) => job.complete((tx) => credit(tx, job).then(() => wait(job))),
  "fail once": (job) =>
    job.attempt > 1 ? handlers.credit(job) : Promise.reject(new Error("once")),
  "swallow an error": (job) =>
    job.complete(async (tx) => {
      await credit(tx, job);
      await tx.execute(sql`select 1 / 0`).catch(() => {});
    }),
  crash: () => process.kill(process.pid, "SIGKILL"),
};

const logger = {
  warn: (text: string) => tell("log", { level: "warn", text }),
  error: (text: string) => tell("log", { level: "error", text }),
};
const worker = queue.worker(db, { ...input.worker, logger });
for (const [name, handler] of Object.entries(handlers)) {
  worker.handle(definitions[name], async (job) => {
    try {
      await handler(job);
    } finally {
      if (job.name.includes("wait")) void tell("handler ended", { id: job.id });
    }
  });
}
for (const event of ["started", "completed", "retrying", "failed", "released", "lost"] as const) {
  worker.on(event, ({ id, attempt }) => tell(event, { id, attempt }));
}
worker.on("error", () => tell("error"));

process.on("message", async ({ type }: { type: string }) => {
  if (type !== "occupy the pool") return;
  // A connection that the fault has cut may report it only now, and after failed connects
  // postgres.js refuses at once until its backoff is over. A leaked slot would hang instead.
  const hold = () => Promise.all([told("free the pool"), tell("pool occupied")]);
  const giveUpAt = performance.now() + 30_000;
  const tryToOccupy = (): Promise<unknown> =>
    occupy(hold).catch((error) =>
      performance.now() < giveUpAt ? sleep(25).then(tryToOccupy) : Promise.reject(error),
    );
  await tryToOccupy();
  await tell("pool freed");
});

if (input.drain) {
  await Promise.all([told("drain"), tell("ready")]);
  await worker.drain();
  await end();
} else {
  process.once("SIGTERM", async () => {
    const stopped = worker.stop({ grace: input.grace });
    await tell("stopping");
    await stopped;
    await end();
    process.channel?.unref(); // a handler that still waits for the test keeps nothing open
  });
  await worker.start();
  await tell("ready");
}
