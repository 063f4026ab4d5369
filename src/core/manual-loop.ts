// `definition.claim`, `queue.complete`, `queue.fail` and `queue.extend`, for apps that write their own claim loop
// and run no worker. They use the same statements as a worker.

import { type SQL, sql } from "drizzle-orm";
import { checkHandle, type Handle, isTransaction } from "../db/handle.js";
import { checkKeys, duration, wholeNumber } from "../options.js";
import { parse } from "../payloads/validate.js";
import type { ClaimedJob, ClaimOptions } from "../types/queue.js";
import { createClaimer } from "./claim/claimer.js";
import { makeReady } from "./claim/ready.js";
import { newToken } from "./claim/token.js";
import { DEFAULT_LEASE } from "./define/spec.js";
import { afterCancelOf, type Spec } from "./hooks.js";
import { findExpired, recover } from "./recover.js";
import { reviewAll } from "./review/backlog.js";
import { type FenceOptions, inspect, type LeaseState, throughFence } from "./settle/fence.js";
import { decideRetry, isRefusal, leaseLost, resultJson } from "./settle/outcomes.js";
import { type Completion, completion, fail, renew, type Write } from "./settle/settle.js";

const MAX_LIMIT = 100_000;
const MAX_LOST_RACES = 10;

// A transaction that cancels all of an order's jobs may catch the very job that it completes. The
// completion wins then, or that job could never finish.
const CANCELLED_HERE: SQL = sql`job.status = 'cancelled' and job.xmin = pg_current_xact_id()::xid`;

export async function claimJobs(
  spec: Spec,
  db: Handle,
  options: ClaimOptions = {},
): Promise<ClaimedJob[]> {
  const { name, tables } = spec;
  const where = `claim of "${name}"`;
  checkHandle(where, db);
  checkKeys(where, options, ["limit", "lease"]);
  const limit = wholeNumber(`${where}: limit`, options.limit ?? 1, 1, MAX_LIMIT);
  const lease = duration(`${where}: lease`, options.lease ?? spec.lease ?? DEFAULT_LEASE, 1);
  await standInForWorkers(spec, db);

  const claimer = createClaimer(spec);
  const claimed: ClaimedJob[] = [];
  for (let more = true, races = 0; more && claimed.length < limit && races < MAX_LOST_RACES; ) {
    const token = newToken();
    const found = await claimer.claim(db, limit - claimed.length, { token, lease });
    more = found.more;
    if (found.contended) races++;

    for (const row of found.rows) {
      const { id, attempt, failures, allowed } = row;
      try {
        const payload = await parse({ name, part: "payload" }, spec.payload, row.payload as string);
        const proof = { token, duration: lease, failures, maxAttempts: allowed };
        claimed.push({ id, name, payload, attempt, lease: proof });
      } catch (thrown) {
        // A row that fails its schema is failed here, and the next job takes its place.
        const failure = decideRetry(spec, row, { thrown, permanent: isRefusal(thrown) });
        await fail(db, tables, [{ id, token, ...failure }], { onLock: "wait" });
        more = true;
      }
    }
  }
  return claimed;
}

/** Does the background work that makes jobs claimable, since there may be no worker to do it. */
async function standInForWorkers(spec: Spec, db: Handle): Promise<void> {
  const { name, tables } = spec;
  const expired = await findExpired(db, tables, [name]);
  if (expired.length > 0) await recover(db, tables, expired, [spec]);
  // An error in reviewing some other job is no reason to claim nothing. But in a transaction, no more can run
  // after it.
  const [error] = await reviewAll(db, tables);
  if (error && isTransaction(db)) throw error;
  while (await makeReady(db, tables, name));
}

// This leaves out the features' `mayComplete`, which is about unread messages. Only a worker can satisfy it, and a
// manual loop receives no messages.
const complete: Write<Completion> = (db, tables, batch, options) =>
  throughFence(db, tables, batch, { set: completion(tables, batch).set }, options);

export async function completeJob(
  spec: Spec,
  db: Handle,
  job: ClaimedJob,
  value: unknown,
): Promise<void> {
  const result = await resultJson(spec, value);
  await settle(spec, db, job, complete, { result }, CANCELLED_HERE);
}

export async function failJob(
  spec: Spec,
  db: Handle,
  job: ClaimedJob,
  thrown: unknown,
): Promise<void> {
  const { failures, maxAttempts: allowed } = job.lease;
  const failure = decideRetry(spec, { attempt: job.attempt, failures, allowed }, { thrown });
  await settle(spec, db, job, fail, failure);
}

export async function extendJob(
  spec: Spec,
  db: Handle,
  job: ClaimedJob,
  options: Pick<ClaimOptions, "lease"> = {},
): Promise<void> {
  checkKeys("extend", options, ["lease"]);
  const lease = duration("extend: lease", options.lease ?? job.lease.duration, 1);
  await settle(spec, db, job, renew, { lease, started: true });
}

async function settle<Item>(
  { tables }: Spec,
  db: Handle,
  job: ClaimedJob,
  write: Write<Item>,
  item: Item,
  orWhen?: SQL,
): Promise<void> {
  const leased = { id: job.id, token: job.lease.token };
  const passes = async (options?: FenceOptions): Promise<boolean | undefined> =>
    (await write(db, tables, [{ ...leased, ...item }], { onLock: "wait", ...options })).accepted[0];

  // A statement misses a row that was changed while it waited for the lock. The next one finds it.
  let state: LeaseState | undefined;
  do {
    if (await passes()) return;
    [state] = await inspect(db, tables, [leased]);
  } while (state === "processing");
  if (state !== "cancelled" || !orWhen || !(await passes({ orWhen }))) throw leaseLost(job);
  await afterCancelOf(tables).withdraw(db, tables, [job.id]);
}
