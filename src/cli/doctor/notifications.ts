// Checks that LISTEN and NOTIFY work on this connection, by sending a test notification.

import { sql } from "drizzle-orm";
import { DEFAULT_LEASE } from "../../core/define/spec.js";
import { WorkerDatabase } from "../../db/connections/worker-database.js";
import { withDeadline } from "../../db/deadline.js";
import { execute } from "../../db/execute.js";
import type { Check, Finding } from "./check.js";
import { isStandby } from "./database.js";

const TIMEOUT = 3_000;

const SWALLOWED: Finding = {
  level: "warning",
  summary: "A notification did not arrive. A pooler in transaction mode swallows LISTEN.",
  advice:
    "No job is lost, but each waits for a poll. Connect workers to Postgres directly, or give " +
    'them { listen: false, pollInterval: "250ms" }.',
};

/** Listens as a worker does, and notifies as an enqueue does, on a channel of its own. */
export const notifications: Check = async ({ db, tables }) => {
  if (!tables.notify) return [{ level: "skipped", summary: "This queue has `notify: false`." }];
  if (await isStandby(db)) return [{ level: "skipped", summary: "A standby has no LISTEN." }];
  let onNotify = (): void => {};
  const heard = new Promise<void>((resolve) => {
    onNotify = resolve;
  });
  const ignore = (): void => {};
  const events = { onNotify, onClose: ignore, onError: ignore };
  const database = new WorkerDatabase(db, DEFAULT_LEASE, events);
  try {
    if (!database.canListen) {
      return [{ level: "skipped", summary: "This driver has no LISTEN, so workers poll." }];
    }
    const channel = `drizzle_jobs_doctor_${crypto.randomUUID()}`;
    await database.listen(channel);
    await database.pooled((on) =>
      execute(on, sql`select pg_notify(${channel}::text, 'hello')::text`),
    );
    return await withDeadline(heard, TIMEOUT).then(
      (): Finding[] => [{ level: "ok", summary: "LISTEN works, so new jobs start at once." }],
      () => [SWALLOWED],
    );
  } finally {
    await database.close();
  }
};
