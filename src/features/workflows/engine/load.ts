// The start of a run of a job that may have steps. The whole step log is read before the handler is called, so
// that a replay is answered from memory.
import { leaseLost } from "../../../core/settle/outcomes.js";
import { sleep } from "../../../db/deadline.js";
import { LOCKED_RETRY } from "../../../db/sql/locks.js";
import { eventOf } from "../../../worker/held-job.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { readLog, type StoredLog } from "../storage/log-table.js";
import { moveOldSteps } from "../storage/older-formats.js";
import { expectWakeUps, takeReadAhead } from "../storage/read-ahead.js";
import type { Lifecycle } from "./lifecycle.js";
import { Log } from "./log.js";
import { suspendedFor } from "./resume.js";
import { Workflow } from "./workflow.js";

export async function load(running: WorkflowRun): Promise<void> {
  const { row, spec } = running.job;
  const readAhead = takeReadAhead(row);
  const stored = readAhead.log ?? (await readWholeLog(running));
  const suspended = await suspendedFor(running, stored.identity);

  const { lifecycle, writer, waits } = new Workflow(running, new Log(stored.entries));
  lifecycle.suspended = suspended as Lifecycle | undefined;
  waits.lookOfClaim = readAhead.look;
  running.continuation = lifecycle;
  row.progressedIn = stored.restartedIn;
  for (const entry of stored.entries) {
    const { kind, status, details, watching, attempt } = entry;
    if (status === "open" && kind !== "step") expectWakeUps(spec);
    // Writing an open call again makes it watch for deleted children: see children/deleted-children.ts.
    if (status === "open" && details.ids && !watching) writer.save(entry);
    if (status === "completed") row.progressedIn = Math.max(row.progressedIn, attempt);
  }
}

/** Steps that an earlier release stored in the job's own row are moved into rows first. */
async function readWholeLog(running: WorkflowRun): Promise<StoredLog> {
  const { job, host } = running;
  let stored = await readLog(running, job.id);
  for (let tries = 0; stored?.hasOldSteps && !running.signal.aborted; tries++) {
    if (tries > 0) await sleep(LOCKED_RETRY);
    await running.read((db) => moveOldSteps(db, host.tables, job));
    stored = await readLog(running, job.id);
  }
  if (!stored || stored.hasOldSteps) throw leaseLost(eventOf(job));
  return stored;
}
