// `definition.statement` builds an enqueue that the app sends later, in a `db.batch`. A Drizzle query runs as soon
// as it is awaited, so a promise cannot return one. Everything here therefore has to be synchronous.
import { type SQLWrapper, sql } from "drizzle-orm";
import { send } from "../../db/execute.js";
import { checkHandle, type Handle, primaryOf } from "../../db/handle.js";
import { JobsError } from "../../errors.js";
import type { EnqueueOptions } from "../../types/enqueue.js";
import type { Spec } from "../hooks.js";
import type { Clauses } from "../types.js";
import { NewJobs } from "./enqueue.js";
import { insertStatement } from "./insert.js";
import { rowFromOptions } from "./options.js";

export function statement(
  spec: Spec,
  db: Handle,
  payload: unknown,
  options: EnqueueOptions = {},
): unknown {
  const where = `statement of "${spec.name}"`;
  checkHandle(where, db);
  const row = rowFromOptions(where, spec, options);
  const jobs = new NewJobs(spec, db);
  const prepared = jobs.prepare(payload);
  if (prepared instanceof Promise) throw cannotWait(where, "an async schema", prepared);
  jobs.add(prepared, row);

  let built: SQLWrapper | undefined;
  const clauses: Clauses = {
    ctes: [],
    conditions: [],
    returning: { columns: sql`false as duplicate` },
  };
  const inserted = jobs.insert({ clauses, unsent: true }, async (insertion, linked) => {
    built = insertStatement(insertion, linked);
    return [];
  });
  if (!built) throw cannotWait(where, "a telemetry hook that does not insert at once", inserted);
  inserted.catch(() => {});
  return send(primaryOf(db), built);
}

function cannotWait(where: string, what: string, pending: Promise<unknown>): JobsError {
  pending.catch(() => {});
  return new JobsError(
    "UNSUPPORTED",
    `${where} cannot wait for ${what}. Use enqueue() in a transaction, or enqueueFrom().`,
  );
}
