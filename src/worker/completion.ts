import type { TablesAndFeatures } from "../core/seams.js";
import { type Completion, complete, type Failure, fail, type Write } from "../core/settle.js";
import type { Consequences, LeasedJob } from "../core/types.js";
import type { Handle } from "../db/handle.js";
import type { HeldJob } from "./held-job.js";
import type { FencedWrite, Host, Running, WorkerFeature } from "./seams.js";

/** The completion of a feature that has more to do for one of these jobs, if there is one. */
export function specialCompletion(
  tables: Host["tables"],
  jobs: HeldJob[],
): WorkerFeature["completion"] {
  return tables.features.find(
    ({ completion }) => completion && jobs.some(({ row }) => completion.applies(row)),
  )?.completion;
}

/** What features write before these jobs complete, if there is anything. */
export function beforeCompletion(
  tables: Host["tables"],
  jobs: HeldJob[],
  completionOf: (job: HeldJob) => Completion,
): ((db: Handle, alone: boolean) => Promise<Partial<Consequences>>) | undefined {
  for (const { beforeCompletion: before } of tables.features) {
    if (!before || !jobs.some(({ row }) => before.applies(row))) continue;
    const theirs = jobs.filter(({ row }) => before.applies(row));
    const completions = theirs.map((job) => ({ job, result: completionOf(job).result }));
    return (db, alone) => before.write(db, tables, completions, alone);
  }
  return undefined;
}

/**
 * `job.complete` and `batch.complete`: runs `fn` in a transaction that also stores the outcome of
 * each run. `resultsIn` finds their results in its value. A run that has a verdict fails instead.
 */
export function completeTogether(
  runs: Running[],
  transaction: Running["transaction"],
  fn: (tx: Handle) => unknown,
  resultsIn: (value: unknown) => readonly unknown[],
): Promise<unknown> {
  const { tables } = (runs[0] as Running).host;
  const committing = transaction(fn, async (value) => {
    const values = resultsIn(value);
    const results = new Map<HeldJob, Completion>();
    const failures = new Map<HeldJob, Failure>();
    for (const [place, run] of runs.entries()) {
      const result = run.verdict ? undefined : run.resultOf(values[place]);
      if (run.verdict) failures.set(run.job, run.verdict);
      else results.set(run.job, { result: result instanceof Promise ? await result : result });
    }

    const special = specialCompletion(tables, [...results.keys()]);
    const completions = fenced(tables, results, special?.write ?? complete);
    completions.isPlain = !special && runs.length === 1 && !runs[0]?.job.spec.result;
    const writes = [completions, fenced(tables, failures, fail)];
    const before = beforeCompletion(
      tables,
      completions.jobs,
      (job) => results.get(job) as Completion,
    );
    if (before) {
      const write: FencedWrite["write"] = async (db, jobs) => ({
        accepted: jobs.map(() => true),
        marks: [],
        toClaim: [],
        ...(await before(db, false)),
      });
      writes.unshift({ jobs: completions.jobs, write });
    }
    return { value, writes: writes.filter(({ jobs }) => jobs.length > 0) };
  });
  for (const run of runs) run.settleBy(committing);
  return committing;
}

function fenced<Item>(
  tables: TablesAndFeatures,
  items: Map<HeldJob, Item>,
  write: Write<Item>,
): FencedWrite {
  const rowOf = (job: HeldJob): LeasedJob & Item => ({
    id: job.id,
    token: job.token,
    ...(items.get(job) as Item),
  });
  return {
    jobs: [...items.keys()],
    write: (db, jobs, options) => write(db, tables, jobs.map(rowOf), options),
  };
}
