// Turns a trace into the rows that the CLI and the dashboard show: a row for each span or fold, and
// between them the job's failed attempts and unread messages. types/trace.ts explains spans and
// folds.
import type { ErrorRecord, JobStatus } from "../../schema/types.js";
import { counted, formatCount, span as length, number, OUTCOMES, relative } from "../format.js";
import type { Call, Fold, Span, Trace } from "../types/index.js";

const MAX_MESSAGES = 20;

export interface Row {
  /** Identifies the row within its job. It holds none of the app's data. */
  key: string;
  kind: Span["kind"] | "fold" | "attempt" | "message" | "queued";
  title: string;
  note: string;
  tone: JobStatus;
  startedAt: Date;
  /** For a row that has not ended, this is now. */
  endedAt: Date;
  error?: ErrorRecord | null | undefined;
  value?: unknown;
  span?: Span;
  fold?: Fold;
}

const TONES: Record<Span["state"], JobStatus> = {
  running: "processing",
  waiting: "waiting",
  due: "pending",
  completed: "completed",
  failed: "failed",
  lost: "cancelled",
  abandoned: "cancelled",
};

/** The steps in their order. If the trace is `whole`, the job's other events go between them by their times. */
export function rowsOfTrace(trace: Trace, whole = true): Row[] {
  const placeOf = ({ span, fold }: Row): number => span?.number ?? fold?.first ?? 0;
  const rows = [
    ...trace.spans.map((span) => spanRow(span, trace)),
    ...trace.folds.map((fold) => foldRow(fold, trace)),
  ].sort((a, b) => placeOf(a) - placeOf(b));
  if (!whole) return rows;

  for (const row of [...attemptRows(trace), ...messageRows(trace)]) {
    const later = rows.findIndex(({ startedAt }) => startedAt > row.endedAt);
    rows.splice(later < 0 ? rows.length : later, 0, row);
  }
  const all = [...rows, ...lastRun(trace, rows)];
  return [queuedRow(trace, all), ...all];
}

/** What `rowsOfTrace` leaves out. */
export function leftOut({ attempts, attemptCount, inbox }: Trace): string[] {
  const earlier = attemptCount - attempts.length;
  const more = inbox.length - MAX_MESSAGES;
  return [
    ...(earlier > 0 ? [`${counted(earlier, "earlier attempt")} went wrong too.`] : []),
    ...(more > 0 ? [`${counted(more, "later message")} went unread too.`] : []),
  ];
}

export function lengthOf({ startedAt, endedAt }: Pick<Row, "startedAt" | "endedAt">): string {
  const ms = endedAt.getTime() - startedAt.getTime();
  return ms > 0 ? length(ms) : "";
}

export function rangeOf(first: number, last: number): string {
  return first === last ? `Step ${number(first)}` : `Steps ${number(first)} to ${number(last)}`;
}

/** "1 failed, 4,999 completed". */
export function tallyOf({ counts }: Pick<Call, "counts">): string {
  const parts = Object.entries(counts).map(([status, count]) => `${formatCount(count)} ${status}`);
  return parts.join(", ");
}

function spanRow(span: Span, trace: Trace): Row {
  const { number, kind, name: title, state, startedAt, until, value, children } = span;
  const failedChild = children?.jobs.find((child) => child.error);
  const error =
    span.error ?? failedChild?.error ?? (span.endedAt ? null : span.tries.at(-1)?.error);
  const end = trace.finishedAt ?? trace.now;
  const hasRunOut = kind !== "step" && kind !== "stream" && until !== null && until < end;
  const hasFailedChild = state === "waiting" && children?.counts.failed;
  return {
    ...{ key: `step-${number}`, kind, title, startedAt, error, value, span },
    note: [whatOf(span), howOf(span, trace.now)].filter(Boolean).join(", "),
    tone: hasFailedChild ? "failed" : TONES[state],
    endedAt: span.endedAt ?? (hasRunOut ? until : end),
  };
}

function whatOf({ kind, messages, children, received }: Span): string {
  const [only] = children?.jobs ?? [];
  if (kind === "call" && only) return `${only.name} #${only.id} ${only.status}`;
  if (children) {
    const tally = tallyOf(children);
    return `${number(children.total)} × ${children.name}${tally && `: ${tally}`}`;
  }
  if (received !== null) return `got ${JSON.stringify(received)}`;
  if (kind === "receive") return `for ${messages.map((name) => JSON.stringify(name)).join(" or ")}`;
  return "";
}

function howOf(span: Span, now: Date): string {
  const { kind, state, until, tries, winner, received } = span;
  const attempt = (tries.at(-1)?.attempt ?? 0) + 1;
  const when = until && relative(until, now);
  if (state === "lost") return "lost the race";
  if (state === "abandoned")
    return kind === "step" || kind === "stream" ? "did not finish" : "no longer awaited";
  if (kind === "race") return winner === null ? "undecided" : `won by ${JSON.stringify(winner)}`;
  if (kind === "sleep") {
    if (span.woken) return "ended by hand";
    return state === "waiting" ? `ends ${when}` : state === "due" ? "over" : "";
  }
  if (kind === "receive") {
    if (state === "waiting") return when ? `times out ${when}` : "no timeout";
    return received === null ? "timed out" : "";
  }
  if (state === "failed" && span.kept && kind !== "callMany") return "caught by the handler";
  if (span.children) return "";
  if (state === "waiting") return `attempt ${attempt} starts ${when}`;
  if (state === "due") return "to run again";
  if (state === "running") return attempt > 1 ? `running attempt ${attempt}` : "running";
  return attempt > 1 ? `${state} at attempt ${attempt}` : "";
}

function foldRow(fold: Fold, { finishedAt, now }: Trace): Row {
  const { first, last, failed, open, startedAt, endedAt } = fold;
  const counts = [failed > 0 && `${number(failed)} failed`, open > 0 && `${number(open)} open`];
  return {
    ...{ key: `fold-${first}`, kind: "fold", startedAt, fold },
    title: rangeOf(first, last),
    note: counts.filter(Boolean).join(", "),
    tone: failed > 0 ? "failed" : open > 0 ? "waiting" : "completed",
    endedAt: endedAt ?? finishedAt ?? now,
  };
}

/**
 * The rows for failed attempts. An attempt gets none if a failed step's row shows the same error.
 */
function attemptRows({ attempts, spans }: Trace): Row[] {
  return attempts
    .filter(
      ({ attempt, error }) =>
        !spans.some(
          (span) =>
            span.attempt === attempt &&
            span.name === error.step &&
            span.error?.message === error.message,
        ),
    )
    .map(({ attempt, outcome, error, startedAt, finishedAt }) => ({
      key: `attempt-${attempt}-${finishedAt.getTime()}`,
      kind: "attempt",
      title: `Attempt ${attempt} ${OUTCOMES[outcome]}`,
      note: error.step === undefined ? "" : `in ${error.step}`,
      tone: "failed",
      startedAt: startedAt ?? finishedAt,
      endedAt: finishedAt,
      error,
    }));
}

function messageRows({ inbox, spans, finishedAt }: Trace): Row[] {
  const noteOn = (name: string): string => {
    // An open wait for this message would have taken it, unless the wait's `match` ruled it out.
    const open = spans.find(({ wait, messages }) => wait !== null && messages.includes(name));
    if (open) return `message that does not match ${open.name}`;
    return finishedAt ? "message never read" : "message not read yet";
  };
  return inbox.slice(0, MAX_MESSAGES).map(({ name, data, sentAt }, place) => ({
    key: `message-${sentAt.getTime()}-${place}`,
    kind: "message",
    title: name,
    note: noteOn(name),
    tone: "pending",
    startedAt: sentAt,
    endedAt: sentAt,
    value: data,
  }));
}

/**
 * A row for the run that is in progress or that completed the job. For a workflow, the row covers
 * only the time since the last step, and is left out while a step is running.
 */
function lastRun(trace: Trace, rows: Row[]): Row[] {
  const { status, attempt, lockedAt, finishedAt, now, stepCount } = trace;
  const run = { key: "run", kind: "attempt", note: "", tone: status } as const;
  if (!lockedAt) return [];
  if (status === "completed" && stepCount === 0) {
    const title = `Attempt ${attempt} completed`;
    return [{ ...run, title, startedAt: lockedAt, endedAt: finishedAt ?? now }];
  }
  if (status !== "processing" || rows.some(({ tone }) => tone === status)) return [];
  const ends = trace.spans.flatMap(({ endedAt }) => endedAt?.getTime() ?? []);
  const startedAt = new Date(Math.max(lockedAt.getTime(), ...ends));
  return [{ ...run, title: `Attempt ${attempt} is running`, startedAt, endedAt: now }];
}

function queuedRow({ createdAt, startedAt, finishedAt, now, tickAt }: Trace, rows: Row[]): Row {
  const starts = rows.filter(({ kind }) => kind !== "message").map((row) => row.startedAt);
  const end = Math.min(...[startedAt ?? finishedAt ?? now, ...starts].map(Number));
  return {
    key: "queued",
    kind: "queued",
    title: tickAt ? "Enqueued by its schedule" : "Enqueued",
    note: "",
    tone: "pending",
    startedAt: createdAt,
    endedAt: new Date(Math.max(end, createdAt.getTime())),
  };
}
