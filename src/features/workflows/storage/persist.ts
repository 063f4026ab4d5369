import { inspect, type LeaseState } from "../../../core/settle/fence.js";
import { leaseLost } from "../../../core/settle/outcomes.js";
import { retryPause, sleep } from "../../../db/deadline.js";
import type { Handle } from "../../../db/handle.js";
import { isDataError, isLockTimeout } from "../../../db/query-error.js";
import { LOCKED_RETRY } from "../../../db/sql/locks.js";
import { eventOf } from "../../../worker/held-job.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";

/**
 * Repeats a write through the fence until it gives true, or the lease is gone. It keeps trying through a locked row
 * or an outage, because the work whose outcome it stores is already done. `task` finishes the sentence "The worker
 * could not …".
 */
export async function persist(
  { running, lifecycle }: { running: WorkflowRun; lifecycle: { isOver: boolean } },
  task: string,
  write: () => Promise<boolean>,
): Promise<void> {
  const { job, host } = running;
  const { database, tables, reporter } = host;
  const stateOn = (db: Handle): Promise<LeaseState[]> => inspect(db, tables, [job]);
  for (let tries = 1; !lifecycle.isOver; tries++) {
    try {
      if (await write()) return;
      const { exclusiveTx } = running;
      const [state] = await (exclusiveTx ? stateOn(exclusiveTx) : database.withoutWaiting(stateOn));
      if (state !== "processing") break;
    } catch (error) {
      if (isDataError(error)) throw error;
      if (!isLockTimeout(error)) reporter.error(task, error);
    }
    // Most locks are the worker's own, and last for one statement.
    await sleep(retryPause(tries, LOCKED_RETRY, 2));
  }
  throw leaseLost(eventOf(job));
}
