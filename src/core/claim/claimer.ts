import type { Handle } from "../../db/handle.js";
import type { Chooser, Claimed, Claimer, Spec } from "../hooks.js";
import type { Terms } from "../types.js";
import { claim } from "./claim.js";
import { claimByIds } from "./claim-by-id.js";
import { Cursor } from "./cursor.js";
import { peek } from "./peek.js";

/**
 * Gives the object that claims one name's jobs, and remembers where its claims have got to. A feature
 * may supply it, as limits do. The plain claimer takes one statement, or two if the caller chooses
 * among the due jobs.
 */
export function createClaimer(spec: Spec): Claimer {
  for (const feature of spec.tables.features) {
    const claimer = feature.claimer?.(spec);
    if (claimer) return claimer;
  }

  let cursor: Cursor | undefined;

  async function claimChosen(
    db: Handle,
    size: number,
    terms: Terms,
    chooser: Chooser,
    unlockedOnly = false,
  ): Promise<Claimed> {
    const { due, now } = await peek(db, spec, {
      size,
      terms,
      unlockedOnly,
      columns: chooser.columns,
      resume: cursor?.positions,
    });
    const ids = await chooser.choose(due, now);
    if (ids.length === 0) return { rows: [], more: false };
    const rows = await claimByIds(db, spec, ids, terms, "skip");
    if (rows.length > 0) return { rows, more: true };
    // Either another worker got the jobs first, or the app keeps them locked. A second try skips locked jobs.
    return unlockedOnly
      ? { rows, more: true, contended: true }
      : claimChosen(db, size, terms, chooser, true);
  }

  return {
    limited: false,
    async claim(db, size, terms, chooser) {
      if (chooser) return claimChosen(db, size, terms, chooser);
      // A poll may replace the cursor during the claim. The new cursor must not be moved past the jobs that the poll found.
      const used = cursor;
      const rows = await claim(db, spec, size, terms, used?.positions);
      const more = rows.length === size;
      used?.advance(more ? rows.at(-1) : undefined);
      return { rows, more };
    },
    claimContested: async (db, id, _size, terms) => ({
      rows: await claimByIds(db, spec, [id], terms, "wait"),
      more: true,
    }),
    resumeAt(heads) {
      cursor = heads && Cursor.at(heads, cursor);
    },
  };
}
