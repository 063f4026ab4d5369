import { completeAndFree } from "../../src/core/settle/successors.js";
import { onlyChild } from "../../src/features/dependencies/only-child.js";
import { nextInLine } from "../../src/features/fifo/next-in-line.js";

// The worker's statement, for jobs that may have each kind of successor.

export const completeAndPassKeys = (db, tables, batch, options?) =>
  completeAndFree(db, { tables, batch, kinds: [nextInLine], options });

export const completeAndFreeChild = (db, tables, batch) =>
  completeAndFree(db, { tables, batch, kinds: [onlyChild] });

export const completeAndClaimNext = (db, spec, batch, terms, kinds = [nextInLine]) =>
  completeAndFree(db, { tables: spec.tables, batch, kinds, claim: { spec, terms } });
