import { setTimeout as sleep } from "node:timers/promises";
import { now } from "../lab/numbers.js";

export const CHUNKS_A_SECOND = 50;
const GAP = 1000 / CHUNKS_A_SECOND;

export interface Chunk {
  n: number;
  yieldedAt: number;
}

/** It keeps to a timetable, so that a late chunk does not lower the rate of those after it. */
export async function* pacedChunks(count: number, job: number): AsyncIterable<Chunk> {
  // Jobs that are claimed together would otherwise yield together, and share writes too easily.
  const start = now() + (job % GAP);
  for (let n = 0; n < count; n++) {
    const early = start + n * GAP - now();
    if (early > 0) await sleep(early);
    yield { n, yieldedAt: now() };
  }
}
