// Takes out of a draft the keys that its schema strips. See draft.ts for the method.

import { type Draft, type Edit, editEach, put } from "./draft.js";
import type { Runs } from "./runs.js";
import { byKey, differAt, type Gap, onlyInInput } from "./shapes.js";

/** A key that the output lacks may be stripped. It may also be renamed, and then it has to stay. */
export function* dropStripped(draft: Draft): Runs<void> {
  const lacking = onlyInInput(draft.input, draft.expected);
  // A function or a private field may hold on to the input, to read it later.
  if (lacking.length === 0 || draft.hidesData) return;

  const read = yield* findRead(draft, lacking);
  const unread = lacking.filter((place) => !read.has(place));
  if (unread.length > 0) yield* draft.keepIfSame(removeEach(unread));

  // Reading is not using: a schema may copy the whole object before it strips it.
  for (const group of byKey([...read])) {
    if (!draft.mayTry()) return;
    const isUsed = differAt([], yield* draft.runWithNonsense(group), draft.expected);
    if (!isUsed) yield* draft.keepIfSame(removeEach(group));
  }
}

/** Runs the schema with a getter at each place, to see which of them it reads. */
function* findRead(draft: Draft, places: Gap[]): Runs<Set<Gap>> {
  const read = new Set<Gap>();
  const watch = editEach(places, (parent, key, place) => {
    const value = parent[key];
    Object.defineProperty(parent, key, {
      get() {
        read.add(place);
        return value;
      },
      set: (changed) => put(parent, key, changed),
    });
  });
  return (yield* draft.run(watch)) === undefined ? new Set(places) : read;
}

function removeEach(places: Gap[]): Edit {
  return editEach(places, (parent, key) => delete parent[key]);
}
