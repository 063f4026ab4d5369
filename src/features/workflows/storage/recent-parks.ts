// A safety net for jobs that were parked too early. A handler may be in the middle of a query when its job is
// parked. It then resumes, as engine/resume.ts explains, but only if its process lives that long. So each park
// statement lists its jobs in a row of `job_parks`, which the process deletes once it has outlived the park by a
// lease. If the worker stops first, or the row expires because the process has died, those jobs are woken and
// replayed once. For a job that was parked rightly, that replay does nothing but park it again.
import { type SQL, sql } from "drizzle-orm";
import { notifyEach } from "../../../core/notify.js";
import { sleep } from "../../../db/deadline.js";
import { executeJson } from "../../../db/execute.js";
import { plus, textArray } from "../../../db/sql/params.js";
import { among, atAddresses, NO_SORT } from "../../../db/sql/planner.js";
import type { Host, Service } from "../../../worker/hooks.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { repeating, restFor } from "../../../worker/services/repeating.js";
import { IS_PARKED, type RecentPark, unparking, wake } from "./parking.js";

/** In milliseconds: the least time for which a park is remembered. */
const MIN_WINDOW = 5_000;
/**
 * How long a drain waits after it has replayed such jobs. Their handlers may resume, and the process may end with
 * the drain.
 */
const DRAIN_WAIT = 1_000;
const BATCH = 200;

// It is made at the first park, since some runtimes give no random values while they load a module.
let processId: string | undefined;

const windowOf = (host: Host): number => Math.max(host.lease, MIN_WINDOW);
const restOf = (host: Host): number => restFor(host, windowOf(host) / 2);
/** The time after the window in which a live process is sure to delete its row. */
const marginOf = (host: Host): number => 2 * restOf(host);

/**
 * How this park is to be listed in `job_parks`. A drain does not list a job that has made no progress, because
 * drains in one new process after another would otherwise replay an idle job for ever.
 */
export function recentParkTerms(
  { host }: WorkflowRun,
  hasProgressed: boolean,
): RecentPark | undefined {
  if (host.isDraining() && !hasProgressed) return undefined;
  processId ??= crypto.randomUUID();
  return { process: processId, lasts: windowOf(host) + marginOf(host) };
}

export function recentParks(host: Host): Service {
  const { tables, database } = host;
  const isOurs = (): SQL => (processId ? sql`process = ${processId}::uuid` : sql`false`);
  const names = textArray(host.specs.map(({ name }) => name));
  let woken = 0;

  /** Deletes the rows that the clauses in `done` choose, and wakes the jobs of those that meet `wakes`. */
  const clear = async (done: SQL, wakes: SQL): Promise<boolean> => {
    const statement = clearing(host, done, wakes);
    const cleared = await database.withoutWaiting((db) =>
      executeJson<{ rows: number; toClaim: string[] }>(db, statement),
    );
    woken += cleared.toClaim.length;
    host.actOn(cleared);
    return cleared.rows === BATCH;
  };

  const service = repeating(host, {
    what: "look after the jobs that were parked lately",
    drainStage: "between",
    delay: restOf(host),
    async step() {
      const outlived = sql`expires_at <= ${plus(tables.now, marginOf(host))}`;
      const done = sql`, ${NO_SORT}
        where ${outlived} and (${isOurs()} or expires_at <= ${tables.now})
        order by expires_at`;
      // To forget a job that this process is still trying to wake would strand it, should the process then die.
      const owed = textArray(Array.from(unparking, ({ id }) => String(id)));
      const wakes = sql`(not ${isOurs()} or job_ids @> any(${owed}::jsonb[]))`;
      return (await clear(done, wakes)) ? 0 : restOf(host);
    },
  });
  let hasLooked = false;
  return {
    ...service,
    async runOnce() {
      if (woken > 0) await sleep(DRAIN_WAIT);
      woken = 0;
      if (!hasLooked) await service.runOnce();
      hasLooked = true;
    },
    async afterStop() {
      // Only this worker's names are woken, since another worker in this process may keep running.
      const isMine = sql`(select name from ${tables.jobs} where id = (job_ids ->> 0)::bigint) = any(${names}::text[])`;
      // This reads the whole table, which holds only the last lease's parks. An index would slow each park.
      while (processId && (await clear(sql`where ${isOurs()} and ${isMine}`, sql`true`)));
    },
  };
}

/** A row is deleted only if all its jobs that are still parked could be locked and woken. */
function clearing({ tables }: Host, done: SQL, wakes: SQL): SQL {
  const { jobs, jobParks } = tables;
  const locking = sql`
    select park.ctid from ${jobParks} as park ${done} limit ${BATCH}::int for update of park skip locked`;
  return sql`
    with found as materialized (
      select id, job_ids, ${wakes} as wakes from ${jobParks} where ${atAddresses(locking)}
    ),
    listed as materialized (
      select found.id as park, listed.id::bigint
      from found, unnest(array(select jsonb_array_elements_text(job_ids))) as listed(id)
      where wakes and (select ${IS_PARKED} from ${jobs} as job where job.id = listed.id::bigint)
    ),
    woken as (
      update ${jobs} as job set ${wake(tables, IS_PARKED)}
      where id = any(array(
        select id from ${jobs} where id = any(array(select id from listed)) for no key update skip locked
      ))
      returning id, name
    ),
    deleted as (
      delete from ${jobParks} where id = any(array(
        select id from found
        except select park from listed where not ${among(sql`id`, sql`select id from woken`)}
      ))
      returning 1
    )
    select json_build_object(
      'rows', (select count(*) from deleted), 'toClaim', array(select distinct name from woken)
    )::text as json, ${notifyEach(tables, sql`woken`)}`;
}
