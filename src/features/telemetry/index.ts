// Calls the app's `telemetry` hooks around each enqueue and each attempt.
import { sql } from "drizzle-orm";
import type { ClaimedRow } from "../../core/types.js";
import { jsonb, millis } from "../../db/sql/params.js";
import type { Telemetry } from "../../types/telemetry.js";
import { eventOf } from "../../worker/held-job.js";
import type { WorkerFeature } from "../../worker/hooks.js";
import { traced } from "../../worker/reporting/untraced.js";

type TracedRow = ClaimedRow & { trace: string | null; waited: number };

export function telemetryOf(hooks: Telemetry): WorkerFeature {
  // A worker enqueues too, as for a schedule's tick, and that job's trace begins there.
  const enqueue: Telemetry["enqueue"] = (jobs, insert) => traced(() => hooks.enqueue(jobs, insert));
  return {
    insert: (insertion, next) =>
      enqueue({ name: insertion.spec.name, count: insertion.jobs.length }, (trace) => {
        if (trace) for (const { row } of insertion.jobs) row.trace_context = trace;
        return next(insertion);
      }),
    insertFrom: {
      wrap: (insertion, next) =>
        enqueue({ name: insertion.spec.name }, (trace) => {
          const context = trace && { trace_context: jsonb(trace) };
          return next({ ...insertion, values: { ...insertion.values, ...context } });
        }),
    },

    onClaim: ({ tables }) => ({
      returning: sql`job.trace_context::text as trace,
        ${millis(sql`${tables.now} - greatest(job.run_at, job.created_at)`)} as waited`,
    }),

    middleware(running, next) {
      const { job, host } = running;
      const { trace, waited } = job.row as TracedRow;
      const headers = trace === null ? undefined : JSON.parse(trace);
      const attempt = hooks.startAttempt({ ...eventOf(job), wait: waited, trace: headers });
      running.onEnd((ending) => {
        try {
          if (typeof ending === "string") attempt.end(ending);
          else attempt.end(ending.how, ending.error);
        } catch (error) {
          host.reporter.error("record telemetry", error);
        }
      });
      return attempt.run(next);
    },
  };
}
