import { claim } from "./claim.js";
import { claimContested } from "./contested.js";
import { Cursor } from "./cursor.js";
import type { Claimer, Spec } from "./seams.js";

/** The claimer of a feature that has one for this name, or else the plain one. */
export function createClaimer(spec: Spec): Claimer {
  for (const feature of spec.tables.features) {
    const claimer = feature.claimer?.(spec);
    if (claimer) return claimer;
  }

  let cursor: Cursor | undefined;
  return {
    limited: false,
    async claim(db, size, terms) {
      // A poll may replace the cursor meanwhile, and the new one must not move past what it found.
      const used = cursor;
      const rows = await claim(db, spec, size, terms, used?.positions);
      const more = rows.length === size;
      used?.advance(more ? rows.at(-1) : undefined);
      return { rows, more };
    },
    claimContested: async (db, id, _size, terms) => ({
      rows: await claimContested(db, spec, id, terms),
      more: true,
    }),
    resumeAt(heads) {
      cursor = heads && Cursor.at(heads, cursor);
    },
  };
}
