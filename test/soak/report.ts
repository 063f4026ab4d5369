import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import type pg from "pg";
import { POOL_SIZE, type Post } from "./fleet.js";
import type { Producers } from "./producers.js";
import { mustFinish } from "./workload.js";

const MIB = 2 ** 20;
const HEAP_GROWTH_LIMIT = 4 * MIB;
/** The pool, and the worker's own connection. */
const SOCKET_LIMIT = POOL_SIZE + 1;

export interface Report {
  figures: Record<string, number | string>;
  /** Empty if the run passed. */
  failures: string[];
}

export async function report(client: pg.Client, fleet: Post[], producers: Producers) {
  const { rows } = await client.query(`
    select count(*)::int as jobs,
      count(*) filter (where attempt > 1)::int as repeated,
      count(*) filter (where lost_workers > 0)::int as recovered
    from jobs`);
  const [{ jobs, repeated, recovered }] = rows;
  const names = await client.query("select name, count(*) from jobs group by 1 order by 2 desc");
  const batches = [...producers.batches.values()].flat();
  const transactions = (outcome: string) => batches.filter((is) => is.outcome === outcome).length;
  const sockets = Math.max(...fleet.flatMap((post) => post.measurements.map((at) => at.sockets)));

  const { figures, failures }: Report = {
    figures: {
      jobs,
      "jobs by name": names.rows.map(({ name, count }) => `${name} ${count}`).join(", "),
      "jobs claimed more than once": repeated,
      "jobs recovered from a lost worker": recovered,
      "transactions committed": transactions("committed"),
      "transactions rolled back": transactions("rolled back"),
      "transactions whose commit went unanswered": transactions("unknown"),
      "most connections of one worker": sockets,
    },
    failures: fleet.flatMap((post) =>
      post.deaths.map((output) => `A worker on ${post.driver} died by itself: ${output}`),
    ),
  };
  if (sockets > SOCKET_LIMIT) failures.push(`A worker had ${sockets} connections open.`);

  for (const post of fleet.filter(({ lasting }) => lasting)) {
    const [early, late] = heapLevels(post);
    const levels = `${(early / MIB).toFixed(1)} MiB, then ${(late / MIB).toFixed(1)} MiB`;
    const completed = post.measurements.at(-1)?.completed;
    figures[`heap of the lasting worker on ${post.driver}`] = `${levels} (${completed} jobs)`;
    if (late - early > HEAP_GROWTH_LIMIT) failures.push(`A heap on ${post.driver} grew: ${levels}`);
  }

  const [error] = producers.errors;
  if (error)
    failures.push(`${producers.errors.length} transactions failed: ${error.cause ?? error}`);

  const db = drizzle(client);
  await db.execute(sql`analyze`);
  const excused = producers.workloads.flatMap((workload) => workload.mayEndUndone ?? []);
  const stuck = sql`
    select id, name, status, attempt, run_at, to_review, blocked_by, dj_parked, dj_caller
    from jobs where status <> 'completed' and (finished_at is null or name <> all(${sql.param(excused)}::text[]))
      and ${sql.raw(mustFinish(producers.workloads))}`;
  // A job with attempts to spare completes all the same, so only its history shows this.
  const blamed = sql`
    select job_id, error ->> 'message' as message from job_attempts
    where outcome = 'threw' and error ->> 'code' = 'DATABASE_ERROR'`;
  const breaches = Object.assign(
    { "jobs stuck, waiting or failed": stuck, "attempts spent on a database fault": blamed },
    ...[...producers.batches].map(([workload, own]) => workload.breaches(own)),
  );
  for (const [invariant, query] of Object.entries(breaches)) {
    const count = await db.$count(sql`(${query}) as breaches`);
    figures[invariant] = count;
    if (count === 0) continue;
    const { rows: examples } = await db.execute(sql`select * from (${query}) as breaches limit 5`);
    failures.push(`${count} ${invariant}: ${JSON.stringify(examples)}`);
  }
  for (const workload of producers.workloads) {
    for (const [invariant, found] of Object.entries((await workload.audit?.(db)) ?? {})) {
      figures[invariant] = found.length;
      if (found.length > 0)
        failures.push(`${found.length} ${invariant}: ${found.slice(0, 20).join("; ")}`);
    }
  }
  return { figures, failures };
}

/** The median live heap in the run's second quarter, after the warm-up, and in its last. */
function heapLevels({ measurements }: Post) {
  const quarter = measurements.length / 4;
  return [1, 3].map((start) => {
    const part = measurements.slice(start * quarter, Math.ceil((start + 1) * quarter));
    return part.map(({ heap }) => heap).sort((a, b) => a - b)[part.length >> 1];
  });
}
