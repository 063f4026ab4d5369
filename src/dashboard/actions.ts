import type { Action, JobFilter } from "../admin/index.js";
import { JobsError } from "../errors.js";
import { invalid } from "../options.js";
import { securityHeaders } from "./security.js";
import { filterOf, filterParams, href, idOf, type Visit } from "./visit.js";

/** A change stops after this long and offers to go on, before a proxy can time the request out. */
const TIME_LIMIT = 8_000;

export const ACTIONS: Record<Action, { label: string; done: string; effect: string }> = {
  retry: {
    label: "Retry",
    done: "Retried",
    effect: "Failed and cancelled jobs go back in line, with a fresh set of attempts.",
  },
  runNow: {
    label: "Run now",
    done: "Brought forward",
    effect: "Jobs that wait for a delay or a backoff become due at once.",
  },
  cancel: {
    label: "Cancel",
    done: "Cancelled",
    effect: "Unfinished jobs will not run, and running ones are told to stop.",
  },
  delete: {
    label: "Delete",
    done: "Deleted",
    effect: "This cannot be undone. Running jobs, and jobs that others still need, are kept.",
  },
};

export function isAction(text: string | null): text is Action {
  return Object.hasOwn(ACTIONS, text ?? "");
}

/** The action that a request names, and the jobs that it is for. */
export function changeOf(query: URLSearchParams): { action: Action; filter: JobFilter } {
  const action = query.get("action");
  if (!isAction(action)) throw invalid("The action", Object.keys(ACTIONS).join(" or "), action);
  const params = filterParams(query);
  if (params.size === 0) {
    throw new JobsError("INVALID_OPTION", "Select some jobs or set a filter first.");
  }
  const filter = filterOf(params);
  if (query.has("maxId")) filter.maxId = idOf(query.get("maxId"));
  return { action, filter };
}

/** Carries out a POST. It reads no body, so a body parser in front of it does no harm. */
export async function act({ admin, query }: Visit): Promise<Response> {
  const back = new URLSearchParams(query.get("back") ?? "");
  const asked = query.get("action");
  if (asked === "pause" || asked === "resume") {
    await admin[asked](query.get("name") as string);
    return redirect(href({ did: asked }, back));
  }

  const { action, filter } = changeOf(query);
  const signal = AbortSignal.timeout(TIME_LIMIT);
  const changed = await admin[action](filter, { signal });
  if (signal.aborted) return redirect(href({ view: "confirm", did: action, changed }, query));

  const pageIsGone = action === "delete" && changed > 0 && back.get("view") === "job";
  return redirect(
    href({ did: action, changed }, pageIsGone ? new URLSearchParams({ view: "jobs" }) : back),
  );
}

function redirect(location: string): Response {
  return new Response(null, { status: 303, headers: { ...securityHeaders(), location } });
}
