import { dialectOf, type Handle, isTransaction } from "../db/handle.js";
import type { Tables } from "../schema/tables.js";

/** A statement that takes longer than this is held up, and cannot speak for others. */
const PROMPT = 20;

/** For each database, when the enqueue that is announcing a name was sent. */
const underWay = new WeakMap<object, Map<string, number>>();
const announcedBefore = new WeakSet<Handle>();

/**
 * Runs an enqueue with or without its notification, which is a tenth of an order's cost. It is
 * left out while another enqueue of this process is on its way with the same news: workers look
 * again after that one, as they do for all transactions that overlap.
 */
export async function sharingAnnouncement<T>(
  handle: Handle,
  tables: Tables,
  name: string,
  send: (tables: Tables) => Promise<T>,
): Promise<T> {
  const database = dialectOf(handle);
  const sent = underWay.get(database) ?? new Map<string, number>();
  underWay.set(database, sent);
  const news = `${tables.channel} ${name}`;
  const now = performance.now();
  if (now - (sent.get(news) ?? -PROMPT) < PROMPT) return send({ ...tables, notify: false });

  // A transaction that enqueues in a loop may be a long way from its commit.
  if (announcedBefore.has(handle)) return send(tables);
  if (isTransaction(handle)) announcedBefore.add(handle);
  sent.set(news, now);
  try {
    return await send(tables);
  } finally {
    sent.delete(news);
  }
}
