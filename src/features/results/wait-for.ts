// Implements `waitFor` by polling, so that it works on any driver and behind any pooler. Concurrent
// waits share one statement, and a wait continues through a database outage until its timeout.

import type { Spec } from "../../core/hooks.js";
import { endedBadly, readResult } from "../../core/settle/outcomes.js";
import { sleep } from "../../db/deadline.js";
import { checkHandle, type Handle, isTransaction } from "../../db/handle.js";
import { isOutage } from "../../db/query-error.js";
import { Cutoff } from "../../db/transactions/cutoff.js";
import { JobsError } from "../../errors.js";
import {
  checkFunction,
  checkKeys,
  checkSignal,
  formatDuration,
  timerDuration,
  wholeNumber,
} from "../../options.js";
import { readValue } from "../../payloads/validate.js";
import type { Tables } from "../../schema/tables.js";
import type { WaitOptions } from "../../types/queue.js";
import { type JobState, readStates } from "./states.js";

const DEFAULT_TIMEOUT = "30s";
const MIN_PAUSE = 4;
const MAX_PAUSE = 256;

/**
 * The pause between polls. It grows with the wait, so that a result is seen late by about an eighth
 * of the wait at most. Pauses are powers of two, so that different waits poll at the same moments.
 */
function pauseAfter(waited: number): number {
  return Math.min(Math.max(2 ** Math.floor(Math.log2(waited / 8)), MIN_PAUSE), MAX_PAUSE);
}

/** Resolves to a job's result once the job has completed. */
export async function waitFor(
  spec: Spec,
  db: Handle,
  id: number,
  options: WaitOptions = {},
): Promise<unknown> {
  const where = `waitFor of "${spec.name}"`;
  checkHandle(where, db);
  if (isTransaction(db)) {
    throw new JobsError(
      "INVALID_OPTION",
      `${where}: pass \`db\`, not \`tx\`. A job cannot run before its transaction commits.`,
    );
  }
  wholeNumber(`${where}: the id`, id, 1, Number.MAX_SAFE_INTEGER);
  checkKeys(where, options, ["timeout", "signal", "onProgress"]);
  const { signal, onProgress } = options;
  const timeout = timerDuration(`${where}: timeout`, options.timeout ?? DEFAULT_TIMEOUT, 1);
  if (onProgress !== undefined) checkFunction(`${where}: onProgress`, onProgress);
  checkSignal(`${where}: signal`, signal);

  const label = `Job ${id} ("${spec.name}")`;
  let last: JobState | undefined;
  let fault: unknown;
  const over = new Cutoff();
  const giveUp = (): void => over.abort(signal?.reason);
  const timer = setTimeout(() => {
    const message = `${label} ${last ? `was still ${last.status}` : "could not be read"} after ${formatDuration(timeout)}.`;
    over.abort(new JobsError("TIMED_OUT", message, fault ? { cause: fault } : undefined));
  }, timeout);
  signal?.addEventListener("abort", giveUp);

  try {
    signal?.throwIfAborted();
    for (const startedAt = performance.now(); ; ) {
      try {
        const state = await over.race(readState(db, spec.tables, id));
        if (state?.name !== spec.name)
          throw new JobsError("UNKNOWN_JOB", `${label} does not exist.`);
        if (state.progress !== null && state.progress !== last?.progress)
          onProgress?.(readValue("progress", state.progress));
        last = state;
      } catch (error) {
        if (!isOutage(error)) throw error;
        fault = error;
      }
      if (last?.status === "completed") return await readResult(spec, last.result);
      if (last?.status === "cancelled" || last?.status === "failed") throw endedBadly(label, last);
      // Sleeping until a multiple of the pause lets concurrent waits share one statement.
      const pause = pauseAfter(performance.now() - startedAt);
      await over.race(sleep(pause - (Math.round(performance.now()) % pause)));
    }
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", giveUp);
  }
}

interface Batch {
  db: Handle;
  ids: number[];
  states: Promise<Map<number, JobState>>;
}

const forming = new WeakMap<Tables, Batch>();

/** Reads one job, in one statement with the jobs that other waits ask for within a millisecond. */
async function readState(db: Handle, tables: Tables, id: number): Promise<JobState | undefined> {
  let batch = forming.get(tables);
  if (batch?.db !== db) {
    const ids: number[] = [];
    const states = sleep(1).then(async () => {
      if (forming.get(tables)?.ids === ids) forming.delete(tables);
      return new Map((await readStates(db, tables, ids)).map((state) => [state.id, state]));
    });
    batch = { db, ids, states };
    forming.set(tables, batch);
  }
  batch.ids.push(id);
  return (await batch.states).get(id);
}
