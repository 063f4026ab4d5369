import type { Handle } from "../db/handle.js";
import { reviewChildren } from "../features/dependencies/review-children.js";
import { reviewParents } from "../features/dependencies/review-parents.js";
import { reviewKeys } from "../features/fifo/review.js";
import type { Tables } from "../schema/tables.js";
import type { Review } from "../schema/types.js";
import { REVIEW_BATCH, REVIEWS, type Reviewed, type Where } from "./review.js";
import { findMarks } from "./survey.js";

const STATEMENTS: Record<Review, (db: Handle, tables: Tables, where: Where) => Promise<Reviewed>> =
  {
    children: reviewChildren,
    parents: reviewParents,
    key: (db, tables, where) => reviewKeys(db, tables, "key", where),
    line: (db, tables, where) => reviewKeys(db, tables, "line", where),
  };

export interface ReviewRound {
  /** The names of the jobs that became pending. */
  freed: string[];
  /** Reviews with more marks than one batch holds. */
  more: Review[];
  /** Reviews that met a locked row, and have to be tried again. */
  kept: Review[];
}

/** Runs one batch of each of these reviews, and of those that they hand marks on to. */
export async function reviewOnce(
  db: Handle,
  tables: Tables,
  due: Iterable<Review>,
): Promise<ReviewRound> {
  const wanted = new Set(due);
  const round: ReviewRound = { freed: [], more: [], kept: [] };
  for (const review of REVIEWS) {
    if (!wanted.has(review)) continue;
    for (let after = 0, stuck = true; stuck; ) {
      const { found, kept, last, next, freed } = await STATEMENTS[review](db, tables, { after });
      for (const following of next) wanted.add(following);
      round.freed.push(...freed);
      // One locked parent can keep a whole batch of marks, which must not hide those beyond it.
      stuck = found === REVIEW_BATCH && kept > found / 2;
      after = last;
      if (found === REVIEW_BATCH && !stuck) round.more.push(review);
      else if (kept > 0) round.kept.push(review);
    }
  }
  return round;
}

/** Follows up every mark, but for those behind a locked row. */
export async function reviewAll(db: Handle, tables: Tables): Promise<void> {
  let due = await findMarks(db, tables);
  while (due.length > 0) due = (await reviewOnce(db, tables, due)).more;
}
