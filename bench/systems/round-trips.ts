import { AsyncResource } from "node:async_hooks";
import type { Payload } from "./system.js";

const SLEEP = 100;
const ANSWER_AFTER = 50;

/** A system's ways to wait. */
export interface Trips {
  sleep(ms: number): Promise<unknown>;
  step(work: () => Promise<number>): Promise<unknown>;
  receive(): Promise<number | null | undefined>;
  /** Runs a child that adds one. */
  call(n: number): Promise<number>;
}

/** Gives the number of workflows that got the message. */
type Send = (n: number) => Promise<number>;

// The answer comes from outside the workflow, as an app's would. It is sent again if a system has
// dropped it because nobody was waiting yet.
const answerLater = AsyncResource.bind((send: Send, n: number): void => {
  setTimeout(async () => (await send(n)) > 0 || answerLater(send, n), ANSWER_AFTER);
});

/** One job's sleep, message and child. It checks what comes back. */
export async function roundTrips({ n }: Payload, trips: Trips, send: Send): Promise<void> {
  await trips.sleep(SLEEP);
  await trips.step(async () => {
    answerLater(send, n);
    return n;
  });
  if ((await trips.receive()) !== n) throw new Error(`Job ${n} got another's message.`);
  if ((await trips.call(n)) !== n + 1) throw new Error(`Job ${n} got another child's result.`);
}
