// One process of the app, of 0.2.0 or of today: it enqueues, sends and cancels when told to, or runs a worker.
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { z } from "zod";
import { input, tell, told } from "../../support/child.js";

const { createQueue, schema } = input.release
  ? await import(input.release)
  : { ...(await import("drizzle-jobs")), schema: await import("../../../examples/shop/schema.js") };
const db = drizzle(input.url);
const queue = createQueue(schema);
const flow = queue.define("flow", { result: z.any(), maxAttempts: 1, maxLostWorkers: 10 });
const limited = queue.define("limited", {
  result: z.any(),
  maxAttempts: 1,
  maxLostWorkers: 10,
  limit: { concurrency: 6 },
});
const part = queue.define("part", { result: z.number(), maxAttempts: 1, maxLostWorkers: 10 });
const note = queue.message("note", z.number());

let hangs = false;

/** A step that leaves a row each time that it runs. */
const step = (job, name: string) =>
  job.step(name, async () => {
    await db.execute(sql`insert into effects values (${job.id}, ${name}, ${input.label})`);
    if (!hangs || job.name === "part") return;
    await tell("hanging", { id: job.id, step: name });
    await new Promise(() => {});
  });

async function workflow(job) {
  const got = [];
  await step(job, "first");
  for (const n of [1, 2, 3]) {
    got.push((await job.receive(`note ${n}`, note)).data);
    await step(job, `after note ${n}`);
    if (n === 1) await job.sleep("nap", 20);
    if (n === 2) got.push(...(await job.callMany("parts", part, [10, 20])).map((c) => c.result));
  }
  const extra = await job.receive("no more", note, { timeout: 1 });
  await step(job, "last");
  return [...got, extra ?? "no more"];
}

async function work() {
  const worker = queue.worker(db, {
    concurrency: input.slots,
    lease: "4s",
    pollInterval: 200,
    logger: false,
  });
  worker.on("error", ({ error }) => void tell("error", { text: error.message }));
  worker.handle(flow, workflow).handle(limited, workflow);
  worker.handle(part, (job) => step(job, "part").then(() => job.payload));
  await worker.start();
  void told("stop").then(async () => {
    await worker.stop();
    process.exit();
  });
}

const commands = {
  work,
  hang() {
    hangs = true;
  },
  enqueue: async (n: number) =>
    (await (n % 3 === 0 ? limited : flow).enqueue(db, n, n % 5 === 0 ? { timeout: "1m" } : {})).id,
  send: (id: number, n: number) => note.send(db, id, n),
  cancel: (id: number) => queue.cancel(db, id),
};
process.on("message", async ({ type, turn, args }) => {
  if (type in commands) await tell("answer", { turn, value: await commands[type](...args) });
});
await Promise.all([tell("ready"), told("never")]);
