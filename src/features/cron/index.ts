// Cron schedules. Every worker looks for due schedules among the names that it handles. The worker
// that moves a schedule to its next tick inserts the job in the same statement, so no leader is
// needed. scheduler.ts has the loop, and fire.ts makes the jobs.
import { sql } from "drizzle-orm";
import type { ClaimedRow } from "../../core/types.js";
import type { WorkerFeature } from "../../worker/hooks.js";
import { tidying } from "../../worker/services/repeating.js";
import { declaredSchedules } from "./options.js";
import { scheduler } from "./scheduler.js";
import { schedule, unschedule } from "./schedules.js";
import { forgetUndeclared } from "./store.js";

export const cron: WorkerFeature = {
  defineOptions: {
    names: ["schedule"],
    read: (where, options) => ({
      schedules: declaredSchedules(`${where}: schedule`, options.schedule),
    }),
  },
  methods: (spec) => ({
    schedule: (tx, key, options) => schedule(spec, tx, key, options),
    unschedule: (tx, key) => unschedule(spec, tx, key),
  }),

  onClaim: () => ({ returning: sql`to_json(job.tick_at) #>> '{}' as tick` }),
  dueTimes: ({ jobSchedules }, name) =>
    sql`select min(next_tick_at) from ${jobSchedules} where name = ${name}`,
  jobValues: {
    tick(row) {
      const { tick } = row as ClaimedRow & { tick: string | null };
      return tick === null ? undefined : new Date(tick);
    },
  },

  services: (host) => [
    tidying(host, () => host.database.pooled((db) => forgetUndeclared(db, host.tables))),
    scheduler(host),
  ],
};
