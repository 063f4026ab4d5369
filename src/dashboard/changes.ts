// Every change but a pause has a receipt, named by a token in the address. Its jobs are picked when it is
// counted. A request that comes again, by a double click, Back or a reload, gets the first one's result.

import { type Counted, carryOut, prepare, type Work, withCount } from "../admin/changes/bulk.js";
import {
  KEPT_FOR,
  type Receipt,
  readReceipt,
  saveReceipt,
  takeTurn,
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

/** A change stops after this long and offers to go on, before a proxy can time the request out. */
const TIME_LIMIT = 8_000;
/** One question is about this many jobs at a time, which keeps it quick and its receipt small. */
const ENOUGH = 100_000;
const EXAMPLES = 5;
const TOKEN = /^[\da-f-]{36,60}$/;

export interface Change {
  /** The query that asked for it. */
  asked: string;
  found: Counted;
  examples: number[];
  /** The step that a retry starts from, as `redact` shows its name. */
  from?: string | undefined;
  work: Work;
  /** Why its last turn stopped, if the database failed. */
  error?: string | undefined;
}

export interface Sending {
  message: string;
  reached?: boolean;
}

/** Counts the jobs that the query means, and keeps them under `token`. */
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

/** The address has the step's number, and the question then shows its name. */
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

  // A button for one job needs no question.
  if (query.getAll("id").length !== 1) throw new JobsError("INVALID_OPTION", "Select one job.");
  const { token, shownAt } = await readOnce(visit);
  await ask(visit, token, shownAt);
  return goOn(visit, token, 0);
}

async function goOn({ context }: Visit, token: string, turn: number): Promise<Response> {
  let mine: Change | undefined;
  const receipt = await takeTurn<Change>(context, token, turn, async (change) => {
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
    // The result could not be stored, so this answer is the only place for it.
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

/** The receipt that a parameter names, unless it has expired. */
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

/** The `once` of a button that asks no question. `now` is the database's clock as the page shows the job. */
export function newOnce(now: Date): string {
  return `${now.getTime()}-${crypto.randomUUID()}`;
}

/** An old one is refused, since its receipt may have expired. */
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
