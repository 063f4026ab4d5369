import { fromJsonToShow } from "../core/json.js";
import { checkKeys, duration, invalid, wholeNumber } from "../options.js";
import { type Context, toDate, toDateOrNull } from "./context.js";
import { explainBadValue, optionalText, readFilter } from "./filter.js";
import { readFailures } from "./sql/failures.js";
import { listJobs, type SummaryRow } from "./sql/list.js";
import { readFinishedNames } from "./sql/names.js";
import { listSchedules } from "./sql/schedules.js";
import type {
  Admin,
  Failures,
  JobFilter,
  JobPage,
  JobSummary,
  PageOptions,
  SchedulePage,
  WindowOptions,
} from "./types.js";

export async function list(
  context: Context,
  given: JobFilter = {},
  options: PageOptions = {},
): Promise<JobPage> {
  const { db, tables } = context;
  checkKeys("list", options, ["limit", "after"]);
  const filter = readFilter(context, "list", given);
  const { limit, after } = readPage("list", options);
  const place = after && { time: after[0], id: Number(after[1]) };

  const { now, rows } = await listJobs(db, tables, filter, place, limit + 1).catch(
    explainBadValue("list"),
  );
  return {
    now: toDate(now),
    jobs: rows.slice(0, limit).map(({ time: _, ...row }) => toSummary(row)),
    next: nextPage(rows, limit, ({ time, id }) => [String(time), String(id)]),
  };
}

export function toSummary(row: SummaryRow): JobSummary {
  const { id, name, status, priority, attempt, linkText, error } = row;
  return {
    id,
    name,
    status,
    priority,
    attempt,
    createdAt: toDate(row.createdAt),
    runAt: toDate(row.runAt),
    lockedAt: toDateOrNull(row.lockedAt),
    finishedAt: toDateOrNull(row.finishedAt),
    linkText,
    error,
  };
}

export async function schedules(
  { db, tables }: Context,
  options: Parameters<Admin["schedules"]>[0] = {},
): Promise<SchedulePage> {
  checkKeys("schedules", options, ["name", "limit", "after"]);
  const name = optionalText("schedules: name", options.name);
  const { limit, after } = readPage("schedules", options);
  const place = after && { name: after[0], key: after[1] };

  const { now, rows } = await listSchedules(db, tables, name, place, limit + 1).catch(
    explainBadValue("schedules"),
  );
  return {
    now: toDate(now),
    schedules: rows.slice(0, limit).map((row) => ({
      ...row,
      payload: fromJsonToShow(row.payload),
      nextTickAt: toDateOrNull(row.nextTickAt),
      lastTickAt: toDateOrNull(row.lastTickAt),
    })),
    next: nextPage(rows, limit, (row) => [row.name, row.key]),
  };
}

export async function failures(context: Context, options: WindowOptions = {}): Promise<Failures> {
  const { db, tables, sampleSize } = context;
  checkKeys("failures", options, ["name", "window"]);
  const only = optionalText("failures: name", options.name);
  const window = duration("failures: window", options.window ?? "24h");

  const { now, names } = await readFinishedNames(db, tables);
  const { groups, complete } = await readFailures(db, tables, {
    names: only === undefined ? names : [only],
    only,
    since: now - window,
    cap: sampleSize,
  });
  return {
    now: toDate(now),
    groups: groups.map((group) => ({
      ...group,
      firstAt: toDate(group.firstAt),
      lastAt: toDate(group.lastAt),
    })),
    complete,
  };
}

/** The two parts of a row's key. Neither can hold a NUL, since they come from Postgres. */
type Cursor = [string, string];

function readPage(where: string, options: PageOptions): { limit: number; after?: Cursor } {
  const limit = wholeNumber(`${where}: limit`, options.limit ?? 50, 1, 1_000);
  if (options.after === undefined) return { limit };
  const parts = Buffer.from(String(options.after), "base64url").toString().split("\0");
  if (parts.length === 2) return { limit, after: parts as Cursor };
  throw invalid(`${where}: after`, "the `next` of the page before", options.after);
}

function nextPage<Row>(rows: Row[], limit: number, key: (row: Row) => Cursor): string | undefined {
  const last = rows.length > limit ? rows[limit - 1] : undefined;
  return last && Buffer.from(key(last).join("\0")).toString("base64url");
}
