// Heartbeats. Each worker regularly writes a row to `job_workers`, so that the admin API can tell a
// job name that no worker handles from a name whose workers are all busy. The rows are only for
// display: no job depends on them.
import { type SQL, sql } from "drizzle-orm";
import { withDeadline } from "../../db/deadline.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb, plus } from "../../db/sql/params.js";
import { DAY } from "../../duration.js";
import type { Tables } from "../../schema/tables.js";
import type { Host, Service, WorkerFeature } from "../../worker/hooks.js";
import { repeating, restFor } from "../../worker/services/repeating.js";

const HEARTBEAT_EVERY = 15_000;
/** How many heartbeats in a row a worker may miss before it counts as gone. */
const MAX_MISSED = 3;
/** How many milliseconds a stopping worker waits for the write that marks it as gone. */
const LAST_WRITE_TIMEOUT = 500;
const FORGOTTEN_AFTER = 90 * DAY;

export const presence: WorkerFeature = { services: (host) => [reporting(host)] };

function reporting(host: Host): Service {
  const id = crypto.randomUUID();
  const rest = restFor(host, HEARTBEAT_EVERY);
  let hasStarted = false;
  let hasReported = false;
  let latest = Promise.resolve();

  // Writes go one at a time, so that a late heartbeat cannot overwrite the one that says "gone".
  const report = (aliveFor: number): Promise<void> => {
    const write = (): Promise<void> => host.database.pooled((db) => store(db, host, id, aliveFor));
    hasReported = aliveFor > 0;
    latest = latest.then(write, write);
    return latest;
  };
  const service = repeating(host, {
    what: "say that it is running",
    // A worker that only drains is done by then, so its row expires at once, and records only when
    // the worker was last seen.
    drainStage: "last",
    step: () => report(hasStarted ? MAX_MISSED * rest : 0).then(() => rest),
  });
  return {
    ...service,
    start() {
      hasStarted = true;
      service.start();
    },
    async stop() {
      void service.stop();
      if (hasReported) await withDeadline(report(0), LAST_WRITE_TIMEOUT).catch(() => {});
    },
  };
}

/**
 * Writes this worker's heartbeat, and deletes old ones. A worker counts as gone from its
 * `expires_at` on. Its row still says when its names were last handled, so it stays until another
 * worker handles all those names, or for 90 days.
 */
async function store(db: Handle, host: Host, id: string, aliveFor: number): Promise<void> {
  const { jobWorkers, now } = host.tables;
  const names = host.specs.map(({ name }) => name);
  const fullNames = names.filter((name) => !host.hasSlotFor(name));
  await execute(
    db,
    sql`
      with mine as (
        insert into ${jobWorkers} (key, names, slots, full_names, seen_at, expires_at)
        values (
          ${id}::uuid, ${jsonb(names)}, ${host.concurrency}::int, ${jsonb(fullNames)},
          ${now}, ${plus(now, aliveFor)}
        )
        on conflict (key) do update set names = excluded.names, slots = excluded.slots,
          full_names = excluded.full_names, seen_at = excluded.seen_at, expires_at = excluded.expires_at
        returning names
      ),
      leftovers as (${deleteLeftovers(host.tables)})
      delete from ${jobWorkers}
      where ctid = any(array(
        select ctid from ${jobWorkers}
        where key <> ${id}::uuid and expires_at <= ${now}
          and (names <@ (select names from mine) or expires_at < ${plus(now, -FORGOTTEN_AFTER)})
        for update skip locked
      ))`,
  );
}

/**
 * Deletes the heartbeats and the dashboard's idempotency records that release 0.2.0 keeps in the
 * limits table, under names that no job can have. Processes of that release may still be running,
 * so only expired rows are deleted.
 */
function deleteLeftovers({ jobLimits, now }: Tables): SQL {
  return sql`
    delete from ${jobLimits}
    where ctid = any(array(
      select ctid from ${jobLimits}
      where name in (' workers', ' changes') and expires_at < ${now}
      for update skip locked
    ))`;
}
