// One cursor for each limit key, so that a claim need not walk the dead index entries that a
// long-running transaction keeps. core/claim/cursor.ts says how a cursor works and what it costs.
import { Cursor } from "../../core/claim/cursor.js";
import type { Heads, Spec } from "../../core/hooks.js";
import type { ClaimedRow } from "../../core/types.js";
import type { Handle } from "../../db/handle.js";
import { readKeyHeads } from "./candidates.js";
import type { Share } from "./shares.js";

/** With more keys than this, each has few dead index entries of its own, and none gets a cursor. */
const MAX_CURSORS = 1_000;
/**
 * Every claim has to send all the cursors, which takes about a millisecond for this many. They pay
 * only if walking the dead entries takes longer, and the poll has just measured that.
 */
const CURSORS_PER_MS = 50;

/** By key. A name with no `keyLimit` has one cursor, under the empty key. */
export type Cursors = Map<string, Cursor>;

/** Makes cursors from what a poll has found. It gives undefined if claims had better start from the head. */
export async function cursorsAt(
  db: Handle,
  spec: Spec,
  heads: Heads,
): Promise<Cursors | undefined> {
  const perKey = spec.limits?.perKey;
  const most = Math.min(Math.ceil(CURSORS_PER_MS * heads.took), MAX_CURSORS);
  const found = perKey
    ? await readKeyHeads(db, spec, most + 1)
    : [{ key: "", heads: heads.positions }];
  if (found.length > most) return undefined;

  const cursors: Cursors = new Map();
  for (const { key, heads: positions } of found) {
    const cursor = Cursor.at({ ...heads, positions });
    const unkeyed = perKey && key === "";
    if (!cursor || unkeyed) return undefined;
    cursors.set(key, cursor);
  }
  return cursors;
}

/** Moves each key's cursor to the last job that a claim has taken of that key. */
export function advanceCursors(cursors: Cursors, served: Share[], claimed: ClaimedRow[]): void {
  const byId = new Map(claimed.map((row) => [row.id, row]));
  for (const { key, due } of served) {
    const last = due.findLast(({ id }) => byId.has(id));
    if (last) cursors.get(key)?.advance(byId.get(last.id));
  }
}
