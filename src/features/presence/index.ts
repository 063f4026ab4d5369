// Each worker leaves word of itself, so that the admin API can tell a name that no worker handles
// from one whose workers are busy. No job depends on it.
import { type SQL, sql } from "drizzle-orm";
import { withDeadline } from "../../db/deadline.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb, plus } from "../../db/sql/params.js";
import { DAY } from "../../duration.js";
import type { Tables } from "../../schema/tables.js";
import type { Host, Service, WorkerFeature } from "../../worker/seams.js";
import { repeating, restFor } from "../../worker/services/repeating.js";

const EVERY = 15_000;
/** How many times in a row a worker may be late before it counts as gone. */
const MISSED = 3;
/** A stopping worker waits no longer than this to say so. */
const LAST_WORD = 500;
const FORGOTTEN_AFTER = 90 * DAY;

export const presence: WorkerFeature = { services: (host) => [reporting(host)] };

function reporting(host: Host): Service {
  const id = crypto.randomUUID();
  const rest = restFor(host, EVERY);
  let hasStarted = false;
  let hasReported = false;
  let latest = Promise.resolve();

  // One at a time, so that "gone" is the last to be stored.
  const report = (aliveFor: number): Promise<void> => {
    const write = (): Promise<void> => host.database.pooled((db) => store(db, host, id, aliveFor));
    hasReported = aliveFor > 0;
    latest = latest.then(write, write);
    return latest;
  };
  const service = repeating(host, {
    what: "say that it is running",
    // By itself a drain is over at this point, so it leaves only the time.
    drainStage: "last",
    step: () => report(hasStarted ? MISSED * rest : 0).then(() => rest),
  });
  return {
    ...service,
    start() {
      hasStarted = true;
      service.start();
    },
    async stop() {
      void service.stop();
      if (hasReported) await withDeadline(report(0), LAST_WORD).catch(() => {});
    },
  };
}

/**
 * A worker counts as gone from its `expires_at` on. Its row then stays until a later worker speaks
 * for all its names.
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
 * Release 0.2.0 keeps its workers and its dashboard's receipts in the limits table, under names that
 * no job can have. Its processes may still be running, so a row goes only once it has expired.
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
