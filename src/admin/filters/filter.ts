// Checks the filters that callers give. conditions.ts turns them into SQL.
import { type SQL, sql } from "drizzle-orm";
import type { PgColumn } from "drizzle-orm/pg-core";
import { columnName, toColumnJson } from "../../db/columns/app-columns.js";
import { sqlState } from "../../db/query-error.js";
import { plus } from "../../db/sql/params.js";
import { JobsError } from "../../errors.js";
import { deadline } from "../../features/workflows/waits/sleep.js";
import { checkKeys, describe, duration, invalid, isObject, wholeNumber } from "../../options.js";
import { JOB_STATUSES, type JobStatus } from "../../schema/types.js";
import type { Context } from "../context.js";
import { timeAt } from "../read.js";
import type { JobFilter, Selection } from "../types/index.js";
import { PENDING_STATES, type PendingState } from "./states.js";
import { withoutHash } from "./user-input.js";

export interface Filter
  extends Pick<
    JobFilter,
    "name" | "ids" | "error" | "errorText" | "caller" | "call" | "message" | "maxId"
  > {
  statuses?: readonly JobStatus[] | undefined;
  /** Which of the pending jobs, if not all. */
  pending?: readonly PendingState[] | undefined;
  /** The app's columns by SQL name and by key, with values as Postgres reads them from JSON. */
  columns: [name: string, value: unknown, key: string][];
  olderThan?: number | undefined;
  since?: SQL | undefined;
}

const KEYS = [
  "name",
  "status",
  "ids",
  "link",
  "linkText",
  "error",
  "errorText",
  "olderThan",
  "since",
  "caller",
  "call",
  "message",
  "maxId",
];

/** What a filter's `status` can be. */
export const STATUSES_AND_STATES = [...JOB_STATUSES, ...PENDING_STATES] as const;

export function readFilter(context: Context, where: string, filter: JobFilter): Filter {
  checkKeys(where, filter, KEYS);
  const { ids, olderThan, since, caller, maxId } = filter;
  if (ids !== undefined && !Array.isArray(ids)) throw invalid(`${where}: ids`, "an array", ids);
  const errorText = optionalText(`${where}: errorText`, filter.errorText);
  // Every error contains the empty text, so a blank variable would widen a change.
  if (errorText?.trim() === "") throw invalid(`${where}: errorText`, "some text", errorText);
  if (filter.call !== undefined && caller === undefined) {
    throw new JobsError(
      "INVALID_OPTION",
      `${where}: call needs caller, the id of the job that made it.`,
    );
  }
  return {
    name: optionalText(`${where}: name`, filter.name),
    ...readStatuses(where, filter),
    ids: ids && Array.from(ids, (id) => jobId(`${where}: each id`, id)),
    columns: [
      ...columnsOf(context, where, filter, "link"),
      ...columnsOf(context, where, filter, "linkText"),
    ],
    error: optionalText(`${where}: error`, filter.error),
    errorText,
    olderThan: olderThan === undefined ? undefined : duration(`${where}: olderThan`, olderThan),
    since: since === undefined ? undefined : readSince(context, `${where}: since`, since),
    caller: caller === undefined ? undefined : jobId(`${where}: caller`, caller),
    call: optionalText(`${where}: call`, filter.call),
    message: optionalText(`${where}: message`, filter.message),
    maxId: maxId === undefined ? undefined : jobId(`${where}: maxId`, maxId),
  };
}

/**
 * Reads the jobs that a change applies to. This is stricter than `readFilter`, because `{ name }`
 * with an undefined `name` must not mean every job.
 */
export function readSelection(context: Context, where: string, which: Selection): Filter {
  if (which === "all") return { columns: [] };
  if (typeof which === "number") return readFilter(context, where, { ids: [which] });
  if (!isObject(which)) throw invalid(`${where}: the jobs`, 'an id, a filter or "all"', which);

  const filter = readFilter(context, where, which);
  const entries = Object.entries(which);
  const blank = entries.find(
    ([key, value]) =>
      value === undefined || (key.startsWith("link") && Object.keys(value as object).length === 0),
  );
  if (blank) {
    throw new JobsError(
      "INVALID_OPTION",
      `${where}: the filter's ${blank[0]} is empty. Give it a value, or leave it out.`,
    );
  }
  if (entries.length > 0) return filter;
  throw new JobsError(
    "INVALID_OPTION",
    `${where}: the filter is empty. For every job, pass "all".`,
  );
}

/**
 * For a `catch`: turns Postgres's error for a value that does not suit a column into
 * INVALID_OPTION. Only Postgres can tell that, and its codes for it start with 22.
 */
export function explainBadValue(
  where: string,
  { columns }: Pick<Filter, "columns">,
): (error: unknown) => never {
  return (error) => {
    if (!sqlState(error)?.startsWith("22")) throw error;
    const { cause } = error as { cause: Error };
    const place = columns.map(([, , key]) => key).join(" or ") || "the page's cursor";
    const type = /(?:for|of) (?:type|enum) ([\w ]+)/.exec(cause.message)?.[1];
    const why = type ? `it takes values of type ${type}.` : cause.message;
    throw new JobsError("INVALID_OPTION", `${where}: a value does not fit ${place}: ${why}`, {
      cause,
    });
  };
}

/** For a `catch`: returns an INVALID_OPTION error, and throws any other. */
export function keepBadValue(error: unknown): JobsError {
  if (error instanceof JobsError && error.code === "INVALID_OPTION") return error;
  throw error;
}

export function jobId(what: string, value: unknown): number {
  return wholeNumber(what, value, 0, Number.MAX_SAFE_INTEGER);
}

export function text(what: string, value: unknown): string {
  if (typeof value === "string" && !value.includes("\0") && value.isWellFormed()) return value;
  throw invalid(what, "text that Postgres can store", value);
}

export function optionalText(what: string, value: unknown): string | undefined {
  return value === undefined ? undefined : text(what, value);
}

function readStatuses(
  where: string,
  { status, message }: JobFilter,
): Pick<Filter, "statuses" | "pending"> {
  if (status === undefined && message === undefined) return {};
  const given = status === undefined ? JOB_STATUSES : [status].flat();
  for (const unknown of given.filter((one) => !STATUSES_AND_STATES.includes(one))) {
    throw invalid(`${where}: status`, `one of ${STATUSES_AND_STATES.join(", ")}`, unknown);
  }
  // A job that waits for a message is always `awaiting`, and that state has an index to look in.
  const states = given
    .flatMap((one) => (one === "pending" ? PENDING_STATES : one))
    .filter((state) => message === undefined || state === "awaiting");
  const parts = PENDING_STATES.filter((part) => states.includes(part));
  return {
    statuses: JOB_STATUSES.filter((one) => (one === "pending" ? parts[0] : states.includes(one))),
    pending: parts[0] && parts.length < PENDING_STATES.length ? parts : undefined,
  };
}

function readSince({ tables }: Context, what: string, since: unknown): SQL {
  const { until, for: age = 0 } = deadline(what, since);
  return until === undefined ? sql`(${plus(tables.now, -age)})` : timeAt(until);
}

function columnsOf(
  { db, tables }: Context,
  where: string,
  filter: JobFilter,
  part: "link" | "linkText",
): Filter["columns"] {
  const values: unknown = filter[part];
  if (values === undefined) return [];
  if (!isObject(values)) throw invalid(`${where}: ${part}`, "an object", values);

  return Object.entries(values).map(([key, value]) => {
    const column = tables.appColumns.get(key);
    if (!column) {
      const known = [...tables.appColumns.keys()].join(", ") || "none";
      throw new JobsError(
        "INVALID_OPTION",
        `${where}: the jobs table has no column ${describe(key)} of yours. Yours are: ${known}.`,
      );
    }
    const what = `${where}: ${part}.${key}`;
    // JSON would turn these into null, and so match the jobs that have no value.
    if (value === undefined || (typeof value === "number" && !Number.isFinite(value))) {
      throw invalid(what, "a value or null", value);
    }
    if (part === "link") return [columnName(db, column), toColumnJson(column, value), key];
    return [columnName(db, column), columnText(column, text(what, value)), key];
  });
}

/**
 * Drops the "#" from an id such as "#42". In a text column it stays, since it may be part of the
 * value.
 */
export function columnText(column: PgColumn, input: string): string {
  const isId = /^(?:(?:small|big)int|integer|numeric|uuid)/.test(column.getSQLType());
  return isId ? withoutHash(input) : input;
}
