import { type SQL, sql } from "drizzle-orm";
import { changeOne } from "../../core/settle/fence.js";
import { completion } from "../../core/settle/settle.js";
import type { LeasedJob } from "../../core/types.js";
import { inlined } from "../../db/handle.js";
import type { Host } from "../seams.js";

// No name can hold a NUL.
const GAP: SQL = sql.raw("\0");

/** A test's clock is part of the text. */
const texts = new WeakMap<Host, { now: SQL; parts: string[] }>();

/**
 * The statement that completes one job with no result, as text with no parameters. postgres.js sends
 * that in one round trip, not two. Only the id and the token differ from job
 * to job, and the worker got neither from the app.
 */
export function plainCompletion(host: Host, { id, token }: LeasedJob): string {
  const { tables, database } = host;
  let text = texts.get(host);
  if (text?.now !== tables.now) {
    const { set, where } = completion(tables, []);
    const statement = changeOne(tables, { id: GAP, token: GAP }, set, where && { andWhen: where });
    text = { now: tables.now, parts: inlined(database.app, statement).split("\0") };
    texts.set(host, text);
  }
  const [start, middle, end] = text.parts;
  return `${start}${id}${middle}'${token}'${end}`;
}
