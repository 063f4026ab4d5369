// The job that runs a generated program, and those that serve it.
import { PermanentError, type Worker } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { z } from "zod";
import { jobs } from "../../../examples/shop/schema.js";
import type { Random } from "../../soak/random.js";
import { queue, type Tx } from "../../soak/workload.js";
import { appetite, type Program, SHARED_MESSAGES } from "./program.js";
import { type Origin, type Outcome, rowsOf } from "./records.js";
import { childValue, messageData } from "./values.js";

export interface Payload<Plan = unknown> {
  program: Program;
  /** The seed that gave the program, for the report. */
  seed: string;
  plan?: Plan;
  /** What the handler had seen at each restart so far. */
  past?: Outcome[][];
}

/** A restart takes a child from its caller, so the payload names the caller too. */
export type ChildPayload = Origin & { caller: number; place: number; fails: boolean };
type Letter = { message: string; n: number };

const sturdy = { maxAttempts: 8, backoff: 10, maxLostWorkers: 100 };
const followUp = queue.define<Payload>("program-cancelled", sturdy);
export const programJob = queue.define("program", {
  payload: z.custom<Payload>(),
  result: z.string(),
  onCancelled: followUp,
  ...sturdy,
});
export const child = queue.define("program-child", {
  payload: z.custom<ChildPayload>(),
  result: z.string(),
  ...sturdy,
});
const courier = queue.define<{ to: number; letters: Letter[] }>("program-courier", sturdy);

const defineMessage = (name: string) =>
  queue.message(name, z.object({ n: z.number(), odd: z.boolean() }));
const messages = new Map<string, ReturnType<typeof defineMessage>>();

export function messageNamed(name: string) {
  const message = messages.get(name) ?? defineMessage(name);
  messages.set(name, message);
  return message;
}

/** The messages of each name count from 0. Some are there from the start, and a courier brings the rest. */
export async function enqueueProgram(tx: Tx, payload: Payload, random: Random): Promise<number> {
  const { id } = await programJob.enqueue(tx, payload);
  const letters: Letter[] = [];
  for (const message of SHARED_MESSAGES) {
    const length = payload.program.laps * appetite(payload.program.root, message);
    const all = Array.from({ length }, (_, n) => ({ message, n }));
    await deliver(tx, id, all.splice(0, random.between(0, length)));
    letters.push(...all);
  }
  if (letters.length > 0)
    await courier.enqueue(tx, { to: id, letters }, { delay: random.between(0, 1_500) });
  return id;
}

export async function deliver(tx: Tx, to: number, letters: Letter[]): Promise<void> {
  for (const { message, n } of letters)
    await messageNamed(message).send(tx, eq(jobs.id, to), messageData(n));
}

export function handleOtherJobs(worker: Worker<Tx>): void {
  worker.handle(followUp, () => {});
  worker.handle(child, ({ payload: { label, place, fails } }) => {
    if (fails) throw new PermanentError(childValue(label, place));
    return childValue(label, place);
  });
  worker.handle(courier, (job) =>
    job.complete(async (tx) => {
      const { to, letters } = job.payload;
      const locked = sql`select status from ${jobs} where id = ${to} for no key update`;
      const [{ status }] = await rowsOf<{ status: string }>(tx, locked);
      // A cancelled job gets no message, and this one is about to be retried.
      if (status === "cancelled") await courier.enqueue(tx, job.payload, { delay: 20 });
      else await deliver(tx, to, letters);
    }),
  );
}
