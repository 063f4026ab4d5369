import type { Successors, TablesAndFeatures } from "../../core/seams.js";
import {
  type Completion,
  complete,
  type Failure,
  fail,
  type Write,
} from "../../core/settle/settle.js";
import { completeAndFree } from "../../core/settle/successors.js";
import type { LeasedJob } from "../../core/types.js";
import type { Handle } from "../../db/handle.js";
import type { HeldJob, Outcome } from "../held-job.js";
import type { BatchRun } from "../running/run-controls.js";
import type { FencedWrite, Host, Prepared } from "../seams.js";

/** The kinds of successor that some of these jobs may have. */
export function successorKinds({ features }: Host["tables"], jobs: HeldJob[]): Successors[] {
  return features.flatMap(({ successors }) =>
    successors && jobs.some(({ row }) => successors.applies(row)) ? [successors] : [],
  );
}

export function needsPreparing(tables: Host["tables"], jobs: HeldJob[]): boolean {
  return tables.features.some(({ beforeCompletion }) =>
    beforeCompletion?.some(({ applies }) => jobs.some(applies)),
  );
}

/** Runs what features write before these jobs complete. */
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
 * `job.complete` and `batch.complete`: runs `fn` in a transaction that also stores the outcome of
 * each run. `resultsIn` finds their results in its value. A run that has a verdict fails instead.
 */
export function completeTogether(
  runs: BatchRun[],
  transaction: BatchRun["transaction"],
  fn: (tx: Handle) => unknown,
  resultsIn: (value: unknown) => readonly unknown[],
): Promise<unknown> {
  const { tables } = (runs[0] as BatchRun).host;
  const replaced = new Map<HeldJob, Outcome>();
  const committing = transaction(fn, async (value) => {
    const values = resultsIn(value);
    const results = new Map<HeldJob, Completion>();
    const failures = new Map<HeldJob, Failure>();
    for (const [place, run] of runs.entries()) {
      const result = run.recordedFailure ? undefined : run.resultOf(values[place]);
      if (run.recordedFailure) failures.set(run.job, run.recordedFailure);
      else results.set(run.job, { result: result instanceof Promise ? await result : result });
    }

    const kinds = successorKinds(tables, [...results.keys()]);
    const freeing: Write<Completion> = (db, _tables, batch, options) =>
      completeAndFree(db, { tables, batch, kinds, options });
    const completions = fenced(tables, results, kinds.length > 0 ? freeing : complete);
    const isAlone = runs.length === 1 && !runs[0]?.job.spec.result;
    replaced.clear();
    const write: FencedWrite["write"] = async (db, jobs, options) => {
      const theirs = new Map(jobs.map((job) => [job, results.get(job) as Completion]));
      const prepared = await prepareCompletions(db, tables, theirs, false);
      for (const [job, outcome] of prepared.replaced) replaced.set(job, outcome);
      const rest = jobs.filter((job) => !replaced.has(job));
      const written = rest.length > 0 ? await completions.write(db, rest, options) : undefined;
      const missed = new Set(rest.filter((_, place) => !written?.accepted[place]));
      for (const job of missed) job.wasPassedOver = true;
      return {
        accepted: jobs.map((job) => !missed.has(job)),
        toReview: prepared.toReview.concat(written?.toReview ?? []),
        toClaim: prepared.toClaim.concat(written?.toClaim ?? []),
      };
    };
    const { jobs } = completions;
    const isOneStatement = !needsPreparing(tables, jobs);
    const isPlain = isOneStatement && isAlone && kinds.length === 0;
    const writes = [{ jobs, write, isOneStatement, isPlain }, fenced(tables, failures, fail)];
    return { value, writes: writes.filter(({ jobs }) => jobs.length > 0) };
  });
  for (const run of runs) run.settleBy(committing, () => replaced.get(run.job));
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
