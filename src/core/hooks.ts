// The hooks through which features extend the core. The core is a whole small queue that imports no feature,
// though claim/ready.ts has to know that `limit_key` is in its indexes. A feature is an object with some of the
// members of `Feature`, and create-queue.ts lists them all. worker/hooks.ts adds the hooks that only a worker
// uses.

import type { StandardSchemaV1 } from "@standard-schema/spec";
import { type SQL, sql } from "drizzle-orm";
import type { Handle } from "../db/handle.js";
import type { Given } from "../db/sql/built-once.js";
import type { OnLock } from "../db/sql/locks.js";
import { anyHolds } from "../db/sql/params.js";
import type { Duration } from "../options.js";
import type { Tables } from "../schema/tables.js";
import type { DefineOptions } from "../types/define-options.js";
import type { Enqueued, EnqueueOptions } from "../types/enqueue.js";
import type { Definition } from "../types/queue.js";
import type {
  ClaimedRow,
  Clauses,
  Consequences,
  JobRow,
  NewJob,
  Position,
  Terms,
} from "./types.js";

/** A queue's tables, and the features that add to its statements. Parameters of this type are named `tables`. */
export interface TablesAndFeatures extends Tables {
  features: readonly Feature[];
  /** The names that are defined so far. */
  specs: Map<string, Spec>;
  /** True if a name may be defined again, which replaces it. */
  hotReload: boolean;
}

/** What all the definitions of a queue share. */
export interface QueueSettings {
  tables: TablesAndFeatures;
  maxPayloadBytes: number;
}

/** A definition's options, checked and with defaults filled in. Features add members of their own. */
export interface Spec extends QueueSettings {
  name: string;
  payload: StandardSchemaV1 | undefined;
  result: StandardSchemaV1 | undefined;
  link: ((payload: unknown) => unknown) | undefined;
  maxAttempts: number;
  maxLostWorkers: number;
  backoff: ((failures: number, error: unknown) => Duration) | undefined;
  timeout: number;
  lease: number | undefined;
  priority: number;
  /** True if its jobs have limit keys, which can be paused one by one. */
  hasLimitKeys?: boolean;
  /** The names of the options that its `enqueue` takes. */
  enqueueOptions: string[];
}

/**
 * A feature's SQL fragments may call the job's row `job`. Those in `marksOn`, `holdsBack` and a review's
 * `concerns` are used under several aliases, and have to name columns with no table.
 *
 * The fragments of all features go into the same statement. So two features cannot add the same column to one SET
 * clause, which Postgres would refuse, nor return two values under the same name.
 */
export interface Feature {
  /** Options of `queue.define`. What `read` gives becomes part of the spec. */
  defineOptions?: {
    names: readonly string[];
    read(where: string, options: DefineOptions, spec: Spec): Partial<Spec>;
  };
  /** Methods of the definition. */
  methods?(spec: Spec): Partial<Definition>;

  /** Options of `enqueue`, which `read` turns into columns. */
  enqueueOptions?: {
    names: readonly string[];
    read(where: string, options: EnqueueOptions, row: JobRow): void;
  };
  /** Gives a function for the columns that follow from a payload, if this name has some. */
  payloadColumns?(spec: Spec): ((payload: unknown) => JobRow) | undefined;
  /** Wraps the INSERT of new jobs. */
  insert?(insertion: Insertion, next: Insert): Promise<Enqueued[]>;
  /** Wraps the INSERT of `enqueueFrom`, whose select may have a `field` for this feature. */
  insertFrom?: {
    field?: string;
    wrap(insertion: SelectInsertion, next: InsertFrom): Promise<number>;
  };

  /**
   * Replaces the plain claim for the names to which this feature applies. At most one feature may apply to a name.
   */
  claimer?(spec: Spec): Claimer | undefined;
  /**
   * More for a claim's SET clause, and more columns for its RETURNING clause, which sees the row after the update.
   * Each column becomes a member of the `ClaimedRow`, which the feature reads with a cast. Return NULL for a job
   * that does not use the feature, since that costs the driver nothing to read.
   */
  onClaim?(spec: Spec): { set?: SQL; returning?: SQL } | undefined;
  /**
   * A further column that saves a worker a read after its claim. Only the plain claim returns it, because only
   * that claim takes no job that has changed since its snapshot. This hook is called for every claim, and each
   * different `SQL` object that it returns gets its own statement, so it should return one of a few constants.
   */
  readWithClaim?(spec: Spec): SQL | undefined;

  /** For each change to a job, the condition under which the job needs a mark: see review/marks.ts. */
  marksOn?: Partial<Record<JobChange, SQL>>;
  /** What this feature does about marked jobs. */
  reviews?: Review[];
  /**
   * True of a waiting job that this feature may be holding back. No other feature frees such a job. A feature
   * whose reason has gone while another's remains makes its own condition false, and leaves the freeing to the
   * other.
   */
  holdsBack?: SQL;
  /** More for the SET clause of a failure or a release. `note` is the outcome's own `note` as jsonb, or NULL. */
  onPutBack?(note: SQL): SQL;
  /**
   * Gives a statement to run along with the one that fails jobs permanently. `ids` is a query for those jobs. The
   * statement returns the `name` of each job that it makes pending.
   */
  afterFailure?(db: Handle, tables: TablesAndFeatures, ids: SQL, onLock: OnLock): SQL | undefined;
  /** Enqueues a follow-up job in the statement that cancels a job. Only one feature may have this hook. */
  afterCancel?: AfterCancel;

  /** The waiting jobs that a completion can free by itself: see settle/successors.ts. */
  successors?: Successors;

  /** False of a job that a worker may complete only after this feature's `beforeCompletion`. */
  mayComplete?: SQL;

  /** True of a finished job that a cancel applies to all the same. */
  cancellable?: SQL;
  /**
   * A query for the further jobs to cancel or retry along with those in the CTE `changed`. That CTE has each job's
   * `id`, and `calls`, which is false if the job cannot have children. `from` is the option of `queue.retry`.
   */
  spread?(tables: Tables, change: "cancel" | "retry", changed: SQL, from?: string): SQL;
  /** False of a job for which `spread` can find nothing. It names its columns with no table. */
  mayHaveChildren?: SQL;
  /**
   * Adds to `queue.retry` of the jobs in the CTE `matched`: a condition on which of them are retried, more for the
   * SET clause, and more CTEs. `after` is given a query for the `id` of each retried job that may have children.
   */
  onRetry?(tables: Tables): { where?: SQL; set?: SQL; after?(callers: SQL, from?: string): SQL[] };
  /** True of a finished job that must not be deleted yet. */
  keeps?(tables: Tables): SQL;
}

/** `giveUp` is a cancel or a final failure, `backOff` a failure that will be retried, and `retry` is `queue.retry`. */
export type JobChange = "complete" | "giveUp" | "backOff" | "retry";

export interface Successors {
  /** False of a claimed job that can have none of this kind. */
  applies(row: ClaimedRow): boolean;
  /**
   * Only for successors that are `pending` already, such as a parked caller: the SET clause that makes them due. A
   * completion never claims those.
   */
  wake?(tables: Tables): SQL;
  /** The most completions that one statement should take. */
  jobsPerWrite?: number;
  search(tables: TablesAndFeatures): {
    /** CTEs that read `fenced`. The one named `locked` has locked the successors, and has their `SUCCESSOR_COLUMNS`. */
    ctes: SQL[];
    locked: SQL;
    /** More for the SET clause that frees them. It has to be harmless on a successor of another kind. */
    set?: SQL;
    /** True of a completed job whose successor is among those, so that this feature needs no mark on it. */
    hasFreed: SQL;
  };
}

/**
 * A follow-up job is the job that an `onCancelled` enqueues. The conditions here name their columns with no table.
 */
export interface AfterCancel {
  /**
   * True if some definition in this process has an `onCancelled`. Jobs that other processes enqueued may have one
   * anyway.
   */
  isDefined(tables: TablesAndFeatures): boolean;
  hasFollowUp(tables: Given<TablesAndFeatures>): SQL;
  isFollowUp: SQL;
  /** The id of the job whose cancel enqueued this one. */
  followed: SQL;
  /**
   * Inserts the follow-up jobs of the rows that the query `ended` gives, and returns the `id` and `name` of each.
   * With "skip", it soon fails if it has to wait for a row that the app has locked.
   */
  insert(db: Handle, tables: TablesAndFeatures, ended: SQL, onLock: OnLock): SQL;
  /**
   * Deletes the follow-up jobs of any of these jobs that this transaction has cancelled and then settled after
   * all.
   */
  withdraw(db: Handle, tables: TablesAndFeatures, ids: number[]): Promise<void>;
}

export interface Insertion {
  spec: Spec;
  db: Handle;
  jobs: NewJob[];
  clauses: Clauses;
  /** True if the app sends the statement later. `next` has to be called at once, and gives no rows. */
  unsent?: true;
}

/** Gives the rows that the statement returned, in the order of their ids. */
export type Insert = (insertion: Insertion) => Promise<Enqueued[]>;

export interface SelectInsertion {
  spec: Spec;
  db: Handle;
  /** The select's own CTEs. Ours start with `dj_`, and come first, so that these can hide no table. */
  appCtes: SQL[];
  /** A FROM item named `source`, and its column for each field that the select has. */
  source: SQL;
  fields: Record<string, SQL | undefined>;
  /** An expression over `source` for each column of the new jobs, by its SQL name. */
  values: Record<string, SQL>;
  clauses: Clauses;
}

export type InsertFrom = (insertion: SelectInsertion) => Promise<number>;

/** Claims the jobs of one name. */
export interface Claimer {
  /** True if running jobs use up a limit, so that each one that ends may let another through. */
  readonly limited: boolean;
  /** Takes the next `size` jobs, or those of them that `chooser` picks. */
  claim(db: Handle, size: number, terms: Terms, chooser?: Chooser): Promise<Claimed>;
  /** The same, but it queues for the lock on this job: see claim-by-id.ts. */
  claimContested(db: Handle, id: number, size: number, terms: Terms): Promise<Claimed>;
  /** Says where the next claims may resume, or with undefined that they start from the head: see claim/cursor.ts. */
  resumeAt(heads: Heads | undefined): void;
}

export interface Chooser<Row extends Position = Position> {
  /** What it has to know of each job, besides its position. */
  columns: SQL;
  /** Gives the ids to claim. `now` is the database's clock, in the unit of `at`. */
  choose(due: Row[], now: number): Promise<number[]>;
}

export interface Claimed {
  rows: ClaimedRow[];
  /** True if another claim may find more. */
  more: boolean;
  /** True if this one lost a race, so that the next should wait a moment. */
  contended?: boolean;
  /** Milliseconds until jobs that it had to leave may run. */
  opensIn?: number | undefined;
  /** Milliseconds to wait before the next claim, whatever is heard meanwhile. */
  rest?: number | undefined;
  /** Other names that may have room now. */
  toClaim?: string[] | undefined;
  /** True if the spare half of a limit had less room than the claim asked for. */
  nearLimit?: boolean;
}

export interface Heads {
  /** The first pending job of each priority. */
  positions: Position[];
  /** A time shortly before now, in seconds by the database's clock. New jobs rarely appear before it. */
  recent(): number;
  /** How many milliseconds the poll took to find these jobs. */
  took: number;
}

/** A feature's look at marked jobs. It may be repeated for the same job, and must do no harm then. */
export interface Review {
  /** True of a marked job that the feature has to look at. */
  concerns: SQL;
  run(db: Handle, tables: TablesAndFeatures, ids: number[]): Promise<Reviewed>;
}

export interface Reviewed extends Consequences {
  /** The jobs that have to keep their marks for later, because some row was locked. */
  postponed: number[];
}

/** For the SET clause of every change that ends a run. */
export const END_OF_RUN: SQL = sql`locked_until = null`;

/** The `calls` column of a changed job, for `spreadsTo`. */
export function mayHaveChildren(tables: TablesAndFeatures): SQL {
  return anyHolds(fromFeatures(tables, (feature) => feature.mayHaveChildren));
}

export function afterCancelOf({ features }: TablesAndFeatures): AfterCancel {
  return features.find((feature) => feature.afterCancel)?.afterCancel as AfterCancel;
}

/** Collects the SQL that the queue's features give for one hook. */
export function fromFeatures(
  tables: TablesAndFeatures,
  pick: (feature: Feature) => SQL | undefined,
): SQL[] {
  return tables.features.flatMap((feature) => pick(feature) ?? []);
}

/** True of the other jobs that a change to those in the CTE `changed` spreads to. */
export function spreadsTo(
  tables: TablesAndFeatures,
  change: "cancel" | "retry",
  changed: SQL,
  from?: string,
): SQL {
  const queries = fromFeatures(tables, (feature) =>
    feature.spread?.(tables, change, changed, from),
  );
  const all = sql.join([sql`select id from ${changed}`, ...queries], sql` union all `);
  return sql`id = any(array(${all} except select id from ${changed}))`;
}
