import { setPaused } from "../core/pause.js";
import { registryOf } from "../core/registry.js";
import type { Queue } from "../create-queue.js";
import { checkHandle, type Handle } from "../db/handle.js";
import { ageDuration, checkKeys, wholeNumber } from "../options.js";
import { change, plan } from "./bulk.js";
import type { Context } from "./context.js";
import { failures } from "./failures.js";
import { text } from "./filter.js";
import { getJob } from "./job.js";
import { list } from "./list.js";
import { schedules } from "./schedules.js";
import { series } from "./series.js";
import { stats } from "./stats.js";
import type { Admin, AdminOptions } from "./types.js";

export { formatCount } from "./format.js";
export type * from "./types.js";

/** Reads and changes a queue's jobs, for tools and scripts. It opens no connection of its own. */
export function createAdmin<Link>(
  queue: Queue<Link>,
  db: Handle,
  options: AdminOptions = {},
): Admin<Link> {
  const registry = registryOf("createAdmin", queue);
  checkHandle("createAdmin(queue, db)", db);
  checkKeys("createAdmin", options, ["budget"]);
  const budget = wholeNumber("createAdmin: budget", options.budget ?? 100_000, 100);
  const { tables } = registry.settings;
  const context: Context = { db, tables, registry, budget, sampleSize: Math.ceil(budget / 10) };

  const admin: Admin = {
    columns: [...tables.appColumns.keys()],
    stats: () => stats(context),
    series: (options) => series(context, options),
    failures: (options) => failures(context, options),
    list: (filter, page) => list(context, filter, page),
    get: (id) => getJob(context, id),
    schedules: (options) => schedules(context, options),

    plan: (action, which) => plan(context, action, which),
    retry: (which, options) => change(context, "retry", which, options),
    cancel: (which, options) => change(context, "cancel", which, options),
    runNow: (which, options) => change(context, "runNow", which, options),
    delete: (which, options) => change(context, "delete", which, options),
    async prune(options) {
      checkKeys("prune", options, ["olderThan", "name", "status", "onProgress", "signal"]);
      const { onProgress, signal, ...filter } = options;
      ageDuration("prune: olderThan", filter.olderThan);
      return change(context, "delete", filter, { onProgress, signal });
    },

    pause: async (name) => setPaused(db, tables, text("pause: the name", name), true),
    resume: async (name) => setPaused(db, tables, text("resume: the name", name), false),
  };
  return admin as Admin<Link>;
}
