// The plain data that the core's statements take and give.
import type { SQL } from "drizzle-orm";
import type { Given } from "../db/sql/built-once.js";

/** One claim of one job. Every write about that attempt has to show the token. */
export interface LeasedJob {
  id: number;
  token: string;
}

/** A place in the order of one name's pending jobs. */
export interface Position {
  priority: number;
  /** `run_at` in seconds since 1970, which a double holds to the microsecond. */
  at: number;
  id: number;
}

/** A prefetched job that has not started this many milliseconds after its claim is released. */
export const MAX_WAIT_FOR_SLOT = 250;

/** How a claim leases the jobs that it takes. */
export interface Terms {
  token: string;
  /** Milliseconds. */
  lease: number;
  /**
   * A manual claim loop gives none of this. A worker may prefetch a job, and hold it for a moment before it starts
   * it.
   */
  worker?: {
    /** True if the worker is prefetching: it has no free slot for some of these jobs yet. */
    prefetch: boolean;
    /** A payload of this many bytes is not returned, which bounds the size of the answer. */
    payloadCap: number | undefined;
    /** Jobs that have lost this many workers are passed over. */
    avoidLosses: number | undefined;
  };
}

/** `Terms` whose values may be the parameters of a statement that is built once. */
export interface GivenTerms {
  token: Given<string>;
  lease: Given<number>;
  worker?:
    | {
        prefetch: Given<boolean>;
        payloadCap: Given<number> | undefined;
        avoidLosses: Given<number> | undefined;
      }
    | undefined;
}

/** What a claim returns for each job. Features add columns of their own. */
export interface ClaimedRow extends Position {
  attempt: number;
  failures: number;
  /** The job's own limit of attempts, if it has one. */
  allowed: number | null;
  /** How many workers it has lost. */
  losses: number;
  /** The latest attempt in which one of its steps completed, if the worker has seen one. */
  progressedIn?: number;
  /** When the job was created, in seconds since 1970 as text. Null means the same as `at`, as for most jobs. */
  created: string | null;
  /** Its own timeout in milliseconds, if it has one. */
  timeout: number | null;
  /** JSON, or null if it was over the cap. */
  payload: string | null;
  /**
   * Neighbouring rows with the same value form a batch, and share one slot. Without it, a job has a slot to
   * itself.
   */
  batch?: number;
  /** True if the jobs of its batch have been in a batch before. */
  ranBefore?: boolean;
}

/** The lowest and the highest id among the jobs whose `to_review` has this text. */
export interface MarkRange {
  mark: string;
  first: number;
  last: number;
}

/** What a worker should do next because of a write. */
export interface Consequences {
  /** The names that have new pending jobs. */
  toClaim: string[];
  /** The ids of the jobs on which the write has left a mark. */
  toReview: number[];
}

/**
 * A new job's columns by their SQL names. A key such as `+run_at` gives that column as milliseconds
 * from now.
 */
export type JobRow = Record<string, unknown>;

export interface NewJob {
  /** JSON. */
  payload: string;
  row: JobRow;
}

/** What features add to the INSERT of new jobs. */
export interface Clauses {
  ctes: SQL[];
  /** A job is inserted only if all of these hold. `row` is its `JobRow` as jsonb, and `values` has its columns. */
  conditions: ((row: SQL, values: Record<string, SQL>) => SQL)[];
  /** A column to insert the rows by. Their ids still follow the order in which they were given. */
  sortBy?: string;
  onConflict?: (columns: string[]) => SQL;
  /** CTEs that come after the INSERT, and read its rows from `inserted`. */
  after?: SQL[];
  /** More to return than the id, and a query for rows that are returned but not inserted. */
  returning?: { columns: SQL; otherRows?: SQL };
}
