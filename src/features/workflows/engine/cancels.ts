// Cancels the calls of a race's losers, and so their children. If the worker dies first, the next replay does it
// again. But nothing replays a job that has completed or restarted, so neither may happen before these cancels.
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import type { LogWriter } from "../storage/log-writer.js";
import type { Call } from "./call.js";
import type { Failures } from "./failures.js";

/** What this file needs of workflow.ts. */
interface Workflow {
  readonly running: WorkflowRun;
  readonly writer: LogWriter;
  readonly failures: Failures;
  work(task: () => Promise<void>): Promise<void>;
  handleFailuresBefore(call: Pick<Call, "failuresSeen">): void;
}

export class Cancels {
  readonly #workflow: Workflow;
  readonly #underWay = new Set<Promise<void>>();

  /** True if a loser has been marked as cancelled since the last `beforeSettling`. */
  #hasClosed = false;

  constructor(workflow: Workflow) {
    this.#workflow = workflow;
  }

  add(race: Call, loser: Call): void {
    const workflow = this.#workflow;
    const { entry, operation, starting } = loser;
    const close = (): void => {
      // A transaction may have committed just as its branch lost.
      if (entry.status !== "open") return;
      Object.assign(entry, { status: "cancelled", finishedAt: performance.now() });
      workflow.writer.save(entry);
      this.#hasClosed = true;
    };
    if (!operation.cancel) return void close();

    const cancel = async (): Promise<void> => {
      await starting;
      // A race whose failure is not stored yet would be run again after a crash, and would need its children.
      if (race.entry.status === "failed") await workflow.writer.flush();
      await operation.cancel?.(loser);
      close();
    };
    // The job's outcome waits for tracked work, even beyond the grace of a handler that has returned.
    const cancelling: Promise<void> = workflow
      .work(() => workflow.running.track(cancel()))
      .then(() => void this.#underWay.delete(cancelling));
    this.#underWay.add(cancelling);
  }

  /** Gives a promise if `job.complete` or `job.restart` has to wait for a cancel. */
  beforeSettling(): Promise<void> | undefined {
    const workflow = this.#workflow;
    const { failures, running } = workflow;
    // A race that has failed keeps its children until its error is handled. Settling the job handles it.
    if (failures.unhandled.some(({ operation }) => operation.hasChildrenToCancel?.()))
      workflow.handleFailuresBefore({ failuresSeen: failures.count });
    const pending = [...this.#underWay];
    // No later step will store the losers' entries, which would otherwise stay open in a finished job.
    if (this.#hasClosed && workflow.writer.hasUnsaved)
      pending.push(workflow.work(() => workflow.writer.flush()));
    this.#hasClosed = false;
    if (pending.length === 0) return undefined;
    // Tracking this keeps the run from ending first, if the handler does not await its `job.complete`.
    return running.track(Promise.all(pending).then(() => {}));
  }
}
