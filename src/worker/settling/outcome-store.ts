import type { Spec } from "../../core/hooks.js";
import { inspect, type LeaseState, type Written } from "../../core/settle/fence.js";
import { type Completion, complete, fail, release } from "../../core/settle/settle.js";
import { completeAndFree } from "../../core/settle/successors.js";
import type { Handle } from "../../db/handle.js";
import { isDataError, isLockTimeout, isOutage } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import type { Fetcher } from "../claiming/fetcher.js";
import { failedWith, type HeldJob, NO_RESULT, type Outcome, stateAfter } from "../held-job.js";
import type { Host } from "../hooks.js";
import { needsPreparing, prepareCompletions, successorKinds } from "./completion.js";
import type { OutcomeQueue } from "./outcome-queue.js";

export interface StoreHooks {
  /** The database has this job's outcome, or the job is no longer this worker's to settle. */
  onDone(job: HeldJob, state: LeaseState): void;
  /** The database refuses to record anything for this job. The writer keeps trying. */
  onRefused(job: HeldJob, error: unknown): void;
  /** The fetcher of this name, if a completion may claim successors for it now. */
  fetcherFor(spec: Spec): Pick<Fetcher, "claimBy"> | undefined;
}

/**
 * Sends the statement for a batch of outcomes of one kind, and deals with the jobs that it did not change.
 * Each job ends up either reported as done, or back in the queue for another try.
 */
export class OutcomeStore {
  readonly #host: Host;
  readonly #queue: OutcomeQueue;
  readonly #hooks: StoreHooks;

  constructor(host: Host, queue: OutcomeQueue, hooks: StoreHooks) {
    this.#host = host;
    this.#queue = queue;
    this.#hooks = hooks;
  }

  async store(given: HeldJob[], withoutSuccessors = false): Promise<void> {
    const { database, tables } = this.#host;
    const completes = given[0]?.outcome?.kind === "complete";
    const batch = completes && needsPreparing(tables, given) ? await this.#prepare(given) : given;
    if (batch.length === 0) return;
    const write = database.prepared((db) => this.#write(db, batch, withoutSuccessors));
    const written = await database.withoutWaiting(write);
    const missed: HeldJob[] = [];
    batch.forEach((job, place) => {
      if (written.accepted[place]) this.#hooks.onDone(job, stateAfter(job.outcome as Outcome));
      else if (!job.finished) missed.push(job);
    });
    this.#host.actOn(written);
    if (missed.length === 0) return;

    const states = await database.withoutWaiting((db) => inspect(db, tables, missed));
    for (const [place, job] of missed.entries()) {
      const state = states[place] as LeaseState;
      if (state !== "processing") this.#hooks.onDone(job, state);
      // The first miss of a completion may be no lock, but something that a feature's `beforeCompletion`
      // has to deal with.
      else if (completes && !job.wasPassedOver) this.#queue.makeReady(job);
      else this.#queue.postpone(job);
      job.wasPassedOver = completes;
    }
  }

  /** Gives the jobs that are still to be completed after what features write first. */
  async #prepare(batch: HeldJob[]): Promise<HeldJob[]> {
    const { database, tables } = this.#host;
    const completions = new Map(batch.map((job) => [job, job.outcome as Completion]));
    const prepared = await database.withoutWaiting(
      database.prepared((db) => prepareCompletions(db, tables, completions, true)),
    );
    for (const [job, outcome] of prepared.replaced) {
      job.outcome = outcome;
      this.#hooks.onDone(job, stateAfter(outcome));
    }
    this.#host.actOn(prepared);
    return batch.filter((job) => !prepared.replaced.has(job));
  }

  #write(db: Handle, batch: HeldJob[], withoutSuccessors: boolean): Promise<Written> {
    const { tables } = this.#host;
    // Most jobs have no result, and a spread is slow enough to show at their rate.
    const rows = batch.map(({ id, token, outcome }) =>
      outcome === NO_RESULT ? { id, token } : { id, token, ...outcome },
    ) as never[];
    const { spec, outcome } = batch[0] as HeldJob;
    if (outcome?.kind === "fail") return fail(db, tables, rows);
    if (outcome?.kind === "release") return release(db, tables, rows);
    if (outcome?.kind === "park" || outcome?.kind === "restart")
      return outcome.write(db, tables, rows);

    const kinds = withoutSuccessors ? [] : successorKinds(tables, batch);
    if (kinds.length === 0) return complete(db, tables, rows);
    const request = { tables, batch: rows, kinds };
    const fetcher = kinds.some(({ wake }) => !wake) && this.#hooks.fetcherFor(spec);
    if (!fetcher) return completeAndFree(db, request);
    return fetcher.claimBy({ size: batch.length, prefetch: true }, (terms) =>
      completeAndFree(db, { ...request, claim: { spec, terms } }),
    );
  }

  /**
   * Deals with a job whose write fails even by itself. It tries ever simpler writes, so that the job's
   * history has the cause if possible.
   */
  async refused(job: HeldJob, error: unknown): Promise<void> {
    const outcome = job.outcome as Outcome;
    const stores = (): Promise<boolean> =>
      this.store([job], true).then(
        () => true,
        (again) => (isOutage(again) ? Promise.reject(again) : false),
      );

    // The app has locked some other row that the write needs, such as one that an `onFailed` job links to.
    if (outcome.kind !== "release" && isLockTimeout(error)) return this.#queue.postpone(job);
    if (isDataError(error)) {
      // What was refused may be the row of a successor, which changes along with this one.
      const frees =
        outcome.kind === "complete" && successorKinds(this.#host.tables, [job]).length > 0;
      if (frees && (await stores())) return;
      job.outcome = couldNotStore(job, error);
      if (await stores()) return;
      job.outcome = outcome;
    }
    this.#queue.postpone(job, error);
    this.#hooks.onRefused(job, error);
  }
}

/** Running the handler again would only repeat its effects, so the job fails for good. */
function couldNotStore(job: HeldJob, cause: unknown): Outcome {
  const what = {
    complete: "completion",
    fail: "failed attempt",
    release: "return to the queue",
    park: "wait",
    restart: "restart",
  };
  const message = `The database refused to store the job's ${what[job.outcome?.kind ?? "fail"]}.`;
  const thrown = new JobsError("DATABASE_ERROR", `${message} ${(cause as Error).message}`, {
    cause: (cause as Error).cause,
  });
  return failedWith(job, { thrown, permanent: true });
}
