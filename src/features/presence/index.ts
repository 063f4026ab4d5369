// Each worker leaves word of itself, so that the admin API can tell a name that no worker handles
// from one whose workers are busy. No job depends on it.
import { sql } from "drizzle-orm";
import { withDeadline } from "../../db/deadline.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb, millis, plus } from "../../db/params.js";
import { DAY } from "../../duration.js";
import { repeating, restFor } from "../../worker/repeating.js";
import type { Host, Service, WorkerFeature } from "../../worker/seams.js";

/** The `name` of the workers' rows in the limits table. From `expires_at` on, a worker counts as gone. */
export const WORKERS = " workers";

/** A row's `record`. `seenAt` is milliseconds since 1970. */
export interface WorkerRecord {
  names: string[];
  slots: number;
  /** The names for which it had no free slot. */
  full: string[];
  seenAt: number;
}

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

/** The row of a worker that is gone stays until a later one speaks for all its names. */
async function store(db: Handle, host: Host, id: string, aliveFor: number): Promise<void> {
  const { jobLimits, now } = host.tables;
  const names = host.specs.map(({ name }) => name);
  const record = {
    names,
    slots: host.concurrency,
    full: names.filter((name) => !host.hasSlotFor(name)),
  };
  await execute(
    db,
    sql`
      with mine as (
        insert into ${jobLimits} (name, key, expires_at, record)
        values (
          ${WORKERS}::text, ${id}::text, ${plus(now, aliveFor)},
          ${jsonb(record)} || jsonb_build_object('seenAt', floor(${millis(now)}))
        )
        on conflict (name, key) do update set expires_at = excluded.expires_at, record = excluded.record
        returning record
      )
      delete from ${jobLimits}
      where ctid = any(array(
        select ctid from ${jobLimits}
        where name = ${WORKERS}::text and key <> ${id}::text and expires_at <= ${now}
          and (record -> 'names' <@ (select record -> 'names' from mine) or expires_at < ${plus(now, -FORGOTTEN_AFTER)})
        for update skip locked
      ))`,
  );
}
