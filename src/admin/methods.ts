// Connects each method of `Admin` to its implementation in the folders beside this file.

import { setPaused } from "../core/manage/pause.js";
import { ageDuration, checkKeys } from "../options.js";
import type { RetryOptions } from "../types/queue.js";
import { change, plan } from "./changes/bulk.js";
import { send } from "./changes/send.js";
import type { Context } from "./context.js";
import { failures } from "./failures/failures.js";
import { series } from "./figures/series.js";
import { stats } from "./figures/stats.js";
import { text } from "./filters/filter.js";
import { suggest } from "./filters/suggest.js";
import { getJob, getTrace } from "./jobs/job.js";
import { count, list } from "./jobs/list.js";
import { schedules } from "./schedules/schedules.js";
import type { Action, Admin, Selection } from "./types/index.js";

export function adminOn(context: Context): Admin {
  const { db, tables } = context;
  return {
    columns: [...tables.appColumns.keys()],
    stats: () => stats(context),
    series: (options) => series(context, options),
    failures: (options) => failures(context, options),
    list: (filter, page) => list(context, filter, page),
    count: (filter) => count(context, filter),
    suggest: (filter) => suggest(context, filter),
    get: (id) => getJob(context, id),
    trace: (id, options) => getTrace(context, id, options),
    schedules: (options) => schedules(context, options),

    plan: (action: Action, which: Selection, options?: RetryOptions) =>
      plan(context, action, which, options),
    retry: (which, options) => change(context, "retry", which, options),
    cancel: (which, options) => change(context, "cancel", which, options),
    runNow: (which, options) => change(context, "runNow", which, options),
    wake: (which, options) => change(context, "wake", which, options),
    delete: (which, options) => change(context, "delete", which, options),
    async prune(options) {
      checkKeys("prune", options, ["olderThan", "name", "status", "onProgress", "signal"]);
      const { onProgress, signal, ...filter } = options;
      ageDuration("prune: olderThan", filter.olderThan);
      return change(context, "delete", filter, { onProgress, signal });
    },

    send: (id, message, data, options) => send(context, id, message, data, options),

    pause: async (name) => setPaused(db, tables, text("pause: the name", name), true),
    resume: async (name) => setPaused(db, tables, text("resume: the name", name), false),
  };
}
