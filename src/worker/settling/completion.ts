// Completing jobs: what features write beforehand, and the completion inside a job's own transaction.
import type { Successors } from "../../core/hooks.js";
import type { FenceOptions, Written } from "../../core/settle/fence.js";
import { type Completion, complete, type Failure, fail } from "../../core/settle/settle.js";
import { completeAndFree } from "../../core/settle/successors.js";
import type { LeasedJob } from "../../core/types.js";
import type { Handle } from "../../db/handle.js";
import type { HeldJob, Outcome } from "../held-job.js";
import type { FencedWrite, Host, Prepared } from "../hooks.js";
import type { BatchRun } from "../running/run-controls.js";

/** The kinds of successor that some of these jobs may have. */
export function successorKinds({ features }: Host["tables"], jobs: HeldJob[]): Successors[] {
  const kinds: Successors[] = [];
  for (const { successors } of features)
    if (successors && jobs.some(({ row }) => successors.applies(row))) kinds.push(successors);
  return kinds;
}

/** True if a feature has something to write before one of these jobs may complete. */
export function needsPreparing(tables: Host["tables"], jobs: HeldJob[]): boolean {
  return tables.features.some(({ beforeCompletion }) =>
    beforeCompletion?.some(({ applies }) => jobs.some(applies)),
  );
}

/** Runs what features write before these jobs complete. `alone` is true outside any transaction. */
export async function prepareCompletions(
  db: Handle,
  tables: Host["tables"],
  completions: Map<HeldJob, Completion>,
  alone: boolean,
): Promise<Required<Prepared>> {
  const all: Required<Prepared> = { toClaim: [], toReview: [], replaced: new Map() };
  for (const { applies, write } of tables.features.flatMap((it) => it.beforeCompletion ?? [])) {
    const theirs = [...completions]
      .filter(([job]) => applies(job) && !all.replaced.has(job))
      .map(([job, { result }]) => ({ job, result }));
    if (theirs.length === 0) continue;
    const { toClaim = [], toReview = [], replaced = [] } = await write(db, tables, theirs, alone);
    all.toClaim.push(...toClaim);
    all.toReview.push(...toReview);
    for (const [job, outcome] of replaced) all.replaced.set(job, outcome);
  }
  return all;
}

/**
 * `job.complete` and `batch.complete`: runs `fn` in a transaction that also stores the outcome of each run.
 * `resultsIn` finds the runs' results in the value of `fn`. A run on which `job.fail` was called fails instead.
 */
export function completeTogether(
  runs: BatchRun[],
  transaction: BatchRun["transaction"],
  fn: (tx: Handle) => unknown,
  resultsIn: (value: unknown) => readonly unknown[],
): Promise<unknown> {
  const { tables } = (runs[0] as BatchRun).host;
  let completions: Completions | undefined;
  const committing = transaction(fn, async (value) => {
    const values = resultsIn(value);
    const results = new Map<HeldJob, Completion>();
    const failed: BatchRun[] = [];
    for (const [place, run] of runs.entries()) {
      const result = run.recordedFailure ? undefined : run.resultOf(values[place]);
      if (run.recordedFailure) failed.push(run);
      else results.set(run.job, { result: result instanceof Promise ? await result : result });
    }
    completions = new Completions(tables, results);
    const writes: FencedWrite[] = results.size > 0 ? [completions] : [];
    if (failed.length > 0) writes.push(failuresOf(tables, failed));
    return { value, writes };
  });
  for (const run of runs) run.settleBy(committing, () => completions?.replaced?.get(run.job));
  return committing;
}

/** The write that completes jobs inside their own transaction. */
class Completions implements FencedWrite {
  readonly jobs: HeldJob[];
  readonly isOneStatement: boolean;
  /** The jobs for which a feature has stored another outcome in place of the completion. */
  replaced: Map<HeldJob, Outcome> | undefined;

  readonly #tables: Host["tables"];
  readonly #results: Map<HeldJob, Completion>;

  constructor(tables: Host["tables"], results: Map<HeldJob, Completion>) {
    this.#tables = tables;
    this.#results = results;
    this.jobs = [...results.keys()];
    this.isOneStatement = !needsPreparing(tables, this.jobs);
  }

  // A job that an earlier try has passed over may need preparing now, although it did not at first.
  write(db: Handle, jobs: HeldJob[], options: FenceOptions): Promise<Written> {
    return needsPreparing(this.#tables, jobs)
      ? this.#prepareAndComplete(db, jobs, options)
      : this.#complete(db, jobs, options);
  }

  async #complete(db: Handle, jobs: HeldJob[], options: FenceOptions): Promise<Written> {
    const tables = this.#tables;
    const batch = jobs.map((job) => ({
      id: job.id,
      token: job.token,
      result: this.#results.get(job)?.result,
    }));
    const kinds = successorKinds(tables, jobs);
    const written = await (kinds.length > 0
      ? completeAndFree(db, { tables, batch, kinds, options })
      : complete(db, tables, batch, options));
    for (const [place, job] of jobs.entries())
      if (!written.accepted[place]) job.wasPassedOver = true;
    return written;
  }

  async #prepareAndComplete(db: Handle, jobs: HeldJob[], options: FenceOptions): Promise<Written> {
    const theirs = new Map(jobs.map((job) => [job, this.#results.get(job) as Completion]));
    const { replaced, toReview, toClaim } = await prepareCompletions(
      db,
      this.#tables,
      theirs,
      false,
    );
    this.replaced = new Map([...(this.replaced ?? []), ...replaced]);
    const rest = jobs.filter((job) => !replaced.has(job));
    const written = rest.length > 0 ? await this.#complete(db, rest, options) : undefined;
    const missed = new Set(rest.filter((_, place) => !written?.accepted[place]));
    return {
      accepted: jobs.map((job) => !missed.has(job)),
      toReview: toReview.concat(written?.toReview ?? []),
      toClaim: toClaim.concat(written?.toClaim ?? []),
    };
  }
}

function failuresOf(tables: Host["tables"], runs: BatchRun[]): FencedWrite {
  const failures = new Map(runs.map((run) => [run.job, run.recordedFailure as Failure]));
  const rowOf = (job: HeldJob): LeasedJob & Failure => ({
    id: job.id,
    token: job.token,
    ...(failures.get(job) as Failure),
  });
  return {
    jobs: [...failures.keys()],
    write: (db, jobs, options) => fail(db, tables, jobs.map(rowOf), options),
  };
}
