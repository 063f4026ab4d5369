// Removes from a draft of the input the keys that the schema strips, so that data which the schema
// leaves out is never stored. draft.ts explains the method.

import { isObject } from "../../options.js";
import { type Draft, type Edit, editEach } from "./draft.js";
import type { Runs } from "./runs.js";
import { byKey, differAt, type Gap, onlyInInput, type Path } from "./shapes.js";
import { hasOpaque } from "./snapshot.js";

/**
 * Removes the keys that the output lacks, unless the schema uses them, as when it renames a key.
 */
export function* dropStripped(draft: Draft): Runs<void> {
  if (onlyInInput(draft.input, draft.expected).length === 0) return;
  const { keysAt, output } = yield* draft.watch();
  const isRead = ({ path }: Gap): boolean => !output || keysAt(path.slice(0, -1)).has(path.at(-1));

  // A function or a private field in the output may hold on to any part of the input, where no
  // comparison can see it. Keys are then removed only from objects that the schema has rebuilt, and
  // whose opaque values are all under keys that the schema declares.
  const hidesData = hasOpaque(draft.expected);
  const isRebuilt = (kept: unknown, path: Path): boolean =>
    Array.isArray(kept) ||
    (isObject(kept) &&
      Object.entries(kept).every(([key, part]) => keysAt(path).has(key) || !hasOpaque(part)));
  const lacking = onlyInInput(draft.input, draft.expected, hidesData ? isRebuilt : undefined);

  const unread = lacking.filter((place) => !isRead(place));
  if (unread.length > 0) yield* draft.keepIfSame(removeEach(unread));
  if (hidesData) return;

  // A schema may read a key without using it, as when it copies the whole object before it strips
  // it. So each key that was read is tested with a nonsense value.
  for (const group of byKey(lacking.filter(isRead))) {
    if (!draft.mayTry()) return;
    const isUsed = differAt([], yield* draft.runWithNonsense(group), draft.expected);
    if (!isUsed) yield* draft.keepIfSame(removeEach(group));
  }
}

function removeEach(places: Gap[]): Edit {
  return editEach(places, (parent, key) => delete parent[key]);
}
