// Takes out of a draft the keys that its schema strips. See draft.ts for the method.

import { isObject } from "../../options.js";
import { type Draft, type Edit, editEach } from "./draft.js";
import type { Runs } from "./runs.js";
import { byKey, differAt, type Gap, onlyInInput, type Path } from "./shapes.js";
import { hasOpaque } from "./snapshot.js";

/** A key that the output lacks may be stripped. It may also be renamed, and then it has to stay. */
export function* dropStripped(draft: Draft): Runs<void> {
  if (onlyInInput(draft.input, draft.expected).length === 0) return;
  const { keysAt, output } = yield* draft.watch();
  const isRead = ({ path }: Gap): boolean => !output || keysAt(path.slice(0, -1)).has(path.at(-1));

  // A function or a private field may hold any part of the input unseen. An object is known not to
  // be held only if the output has it rebuilt, with opaque values under its declared keys alone.
  const hidesData = hasOpaque(draft.expected);
  const isRebuilt = (kept: unknown, path: Path): boolean =>
    Array.isArray(kept) ||
    (isObject(kept) &&
      Object.entries(kept).every(([key, part]) => keysAt(path).has(key) || !hasOpaque(part)));
  const lacking = onlyInInput(draft.input, draft.expected, hidesData ? isRebuilt : undefined);

  const unread = lacking.filter((place) => !isRead(place));
  if (unread.length > 0) yield* draft.keepIfSame(removeEach(unread));
  if (hidesData) return;

  // Reading is not using: a schema may copy the whole object before it strips it.
  for (const group of byKey(lacking.filter(isRead))) {
    if (!draft.mayTry()) return;
    const isUsed = differAt([], yield* draft.runWithNonsense(group), draft.expected);
    if (!isUsed) yield* draft.keepIfSame(removeEach(group));
  }
}

function removeEach(places: Gap[]): Edit {
  return editEach(places, (parent, key) => delete parent[key]);
}
