// Carries out the dashboard's changes to jobs. Every change except a pause has an idempotency
// record, which a token in the URL names: see admin/changes/receipts.ts. The jobs are selected when
// they are counted for the confirmation page. A request that is repeated, by a double click, Back
// or a reload, gets the first request's result.

import { type Counted, carryOut, prepare, type Work, withCount } from "../admin/changes/bulk.js";
import {
  KEPT_FOR,
  type Receipt,
  readReceipt,
  runRoundOnce,
  saveReceipt,
} from "../admin/changes/receipts.js";
import type { Action } from "../admin/index.js";
import { getTrace } from "../admin/jobs/job.js";
import { readClock } from "../db/sql/clock.js";
import { JobsError } from "../errors.js";
import { invalid } from "../options.js";
import { ALL_ACTIONS } from "./actions.js";
import { filterOf, filterParams } from "./parts/filter.js";
import { idFor } from "./parts/format.js";
import { redirect } from "./security.js";
import { href, idOf, type Visit } from "./visit.js";

/**
 * A round stops after this long and offers to continue, before a proxy can time the request out.
 */
const TIME_LIMIT = 8_000;
/**
 * One confirmation covers about this many jobs at most, which keeps it quick and its record small.
 */
const ENOUGH = 100_000;
const EXAMPLES = 5;
const TOKEN = /^[\da-f-]{36,60}$/;

export interface Change {
  /** The query string that asked for the change. */
  asked: string;
  found: Counted;
  examples: number[];
  /** The step that a retry starts from, as `redact` shows its name. */
  from?: string | undefined;
  work: Work;
  /** Why the last round stopped, if the database failed. */
  error?: string | undefined;
}

export interface Sending {
  message: string;
  reached?: boolean;
}

/** Selects and counts the jobs that the query means, and stores the change under `token`. */
export async function ask(visit: Visit, token: string, shownAt?: number): Promise<void> {
  const { context, query } = visit;
  const action = actionOf(query);
  const params = filterParams(query);
  if (!params.has("id") && !(params.size > 0 && query.has("all"))) {
    throw new JobsError("INVALID_OPTION", "Select some jobs first.");
  }
  const step = action === "retry" && query.has("from") ? await stepToRetry(visit) : undefined;
  const { work, found } = await prepare(
    context,
    { action, from: step?.name },
    filterOf(params),
    ENOUGH,
  );
  work.chosenAt = shownAt ?? work.chosenAt;
  const change: Change = {
    asked: String(query),
    found,
    examples: work.todo.slice(-EXAMPLES),
    from: step?.shown,
    work,
  };
  await saveReceipt(context, token, change);
}

/**
 * Finds the step that a retry starts from. The URL has only its number, since `redact` may hide its
 * name.
 */
async function stepToRetry(visit: Visit): Promise<{ name: string; shown: string }> {
  const { admin, context, query } = visit;
  const [id, first] = [idOf(query.get("id")), idOf(query.get("from"))];
  const [step] = (await getTrace(context, id, { first, last: first }))?.spans ?? [];
  const [shown] = (await admin.trace(id, { first, last: first }))?.spans ?? [];
  if (step && shown && +step.startedAt === +shown.startedAt)
    return { name: step.name, shown: shown.name };
  throw new JobsError("INVALID_OPTION", "The job no longer has that step. Look at the job again.");
}

/** Carries out a POST. It reads no body, so a body parser in front of it does no harm. */
export async function act(visit: Visit): Promise<Response> {
  const { admin, query } = visit;
  const asked = query.get("action");
  if (asked === "pause" || asked === "resume") {
    const name = query.get("name") as string;
    await admin[asked](name);
    return redirect(`${href({ did: asked, of: name }, backOf(query))}#${idFor("name", name)}`);
  }
  if (TOKEN.test(query.get("change") ?? ""))
    return goOn(visit, query.get("change") as string, idOf(query.get("turn")));

  // The button for a single job needs no confirmation.
  if (query.getAll("id").length !== 1) throw new JobsError("INVALID_OPTION", "Select one job.");
  const { token, shownAt } = await readOnce(visit);
  await ask(visit, token, shownAt);
  return goOn(visit, token, 0);
}

/** Runs one round of a change, and redirects to the result or to the offer to continue. */
async function goOn({ context }: Visit, token: string, turn: number): Promise<Response> {
  let mine: Change | undefined;
  const receipt = await runRoundOnce<Change>(context, token, turn, async (change) => {
    if (!change.work) throw invalid("The change", "one to jobs", token);
    mine = change;
    change.error = undefined;
    await carryOut(context, change.work, { signal: AbortSignal.timeout(TIME_LIMIT) }).catch(
      (error) => {
        if (!(error instanceof JobsError)) throw error;
        change.error = error.message;
      },
    );
  }).catch((error) => {
    // The result could not be stored, so this response is the only place to report it.
    if (mine?.error) throw new JobsError("DATABASE_ERROR", mine.error);
    throw mine ? withCount(error, mine.work.action, mine.work.changed) : error;
  });

  const { asked = "", work, found, error } = receipt?.content ?? {};
  if (!work || receipt?.underWay || work.todo.length > 0 || found?.more || error) {
    return redirect(href({ view: "confirm", change: token }));
  }
  const back = backOf(new URLSearchParams(asked));
  const pageIsGone = work.action === "delete" && work.changed > 0 && back.get("view") === "job";
  return redirect(href({ did: token }, pageIsGone ? new URLSearchParams("view=jobs") : back));
}

/** The idempotency record whose token is in the parameter `param`, unless it has expired. */
export async function receiptOf(
  { context, query }: Visit,
  param: string,
): Promise<Receipt<Change | Sending> | undefined> {
  const token = query.get(param) ?? "";
  return TOKEN.test(token) ? readReceipt(context, token) : undefined;
}

export function backOf(query: URLSearchParams): URLSearchParams {
  return new URLSearchParams(query.get("back") ?? "view=jobs");
}

/**
 * Makes the idempotency token for a button that needs no confirmation. `now` is the database's time
 * at which the page shows the job.
 */
export function newOnce(now: Date): string {
  return `${now.getTime()}-${crypto.randomUUID()}`;
}

/**
 * Reads such a token. An old token is refused, since its record may have expired, and a repeat
 * could then not be detected.
 */
export async function readOnce({
  context,
  query,
}: Visit): Promise<{ token: string; shownAt: number }> {
  const token = query.get("once") ?? "";
  const shownAt = TOKEN.test(token) ? Number.parseInt(token, 10) : 0;
  if (shownAt > (await readClock(context.db, context.tables)) - KEPT_FOR) return { token, shownAt };
  throw new JobsError("INVALID_OPTION", "That page was out of date. Look at the job again.");
}

function actionOf(query: URLSearchParams): Action {
  const asked = query.get("action");
  const action = ALL_ACTIONS.find((one) => one === asked);
  if (action) return action;
  throw invalid("The action", ALL_ACTIONS.join(" or "), asked);
}
