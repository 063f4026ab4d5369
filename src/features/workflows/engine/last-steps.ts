// What becomes of the steps that are still running when their handler ends.
//
// If the job is going to run again, because the handler threw or snoozed, those steps finish and are stored, so that
// the next run need not repeat them. A handler that has returned has succeeded. Its steps then get a short grace, and
// nothing that they do can fail or repeat the job.
import { Cutoff } from "../../../db/transactions/cutoff.js";
import type { LogWriter } from "../storage/log-writer.js";
import type { Failures } from "./failures.js";
import type { Log } from "./log.js";
import type { Replay } from "./replay.js";

/** The grace, in milliseconds. */
const GRACE = 2_000;

/** What this file needs of workflow.ts. */
export interface StepsInProgress {
  readonly log: Log;
  readonly replay: Replay;
  readonly writer: LogWriter;
  readonly failures: Failures;
  readonly working: ReadonlySet<object>;
}

export class LastSteps {
  readonly #workflow: StepsInProgress;
  #grace: Cutoff | undefined;
  #onNoWork: (() => void) | undefined;

  constructor(workflow: StepsInProgress) {
    this.#workflow = workflow;
  }

  /** Resolves once the steps have finished and are stored. Those whose failure is unhandled will run again. */
  async beforeRetry(): Promise<void> {
    const { replay, failures, writer, log } = this.#workflow;
    replay.dropHeld((call) => replay.isBehind || failures.wouldHandle(call));
    replay.pause();
    await this.#noWork();
    for (const entry of log.entries) {
      if (entry.status !== "failed" || entry.kept || entry.outcomeOrder === null) continue;
      entry.outcomeOrder = null;
      writer.save(entry);
    }
    await writer.flush();
  }

  /** Gives a promise for the end of the grace, unless there is nothing to wait for. It never rejects. */
  afterReturn(): Promise<void> | undefined {
    const { replay, working, writer, failures } = this.#workflow;
    replay.pause();
    for (const call of failures.unhandled) {
      writer.save(call.entry);
      call.operation.onHandled?.(call);
    }
    if (working.size === 0 && !writer.hasUnsaved) return undefined;

    const grace = new Cutoff();
    this.#grace = grace;
    const timer = setTimeout(() => grace.abort(undefined), GRACE);
    return grace
      .race(this.#noWork().then(() => writer.flush()))
      .catch(() => {})
      .finally(() => clearTimeout(timer));
  }

  /** Ends the grace early. It gives false if no grace has begun. */
  endGrace(reason?: unknown): boolean {
    this.#grace?.abort(reason);
    return this.#grace !== undefined;
  }

  onNoWork(): void {
    this.#onNoWork?.();
  }

  #noWork(): Promise<void> {
    return new Promise((resolve) => {
      this.#onNoWork = resolve;
      if (this.#workflow.working.size === 0) resolve();
    });
  }
}
