// Puts the admin API's findings into sentences, which the CLI and the dashboard share. A sentence
// is an array of pieces, so that the dashboard can make links of the jobs that it mentions.
import { MINUTE } from "../../duration.js";
import { counted, formatCount, number, span } from "../format.js";
import type {
  Action,
  ErrorSummary,
  JobSummary,
  Left,
  NameStats,
  RelatedJob,
  ScheduleSummary,
  Trace,
  WaitReason,
} from "../types/index.js";

/** A due job or a tick that has waited this long is worth pointing out. */
export const BEHIND: number = MINUTE;

/**
 * A schedule counts as failing once this many attempts have failed since its last completed job.
 */
export const KEEPS_FAILING = 2;

export const DONE: Record<Action, string> = {
  retry: "Retried",
  runNow: "Brought forward",
  wake: "Woke",
  cancel: "Cancelled",
  delete: "Deleted",
};

const LEFT: Record<keyof Left, string> = {
  missing: "not found, or no longer matching the filter",
  unaffected: "in a state that this does not apply to",
  running: "running",
  needed: "still needed by another job or a key",
  keyTaken: "whose uniqueKey another job holds",
  noStep: "without that step",
  locked: "locked by another transaction",
  movedOn: "changed or deleted since the count, or replaced by a newer debounced job",
};

const SCHEDULED_BY: Record<NonNullable<JobSummary["scheduledBy"]>, string> = {
  delay: "delayed",
  backoff: "backing off",
  snooze: "snoozed",
  sleep: "asleep",
  message: "awaits",
  children: "awaits children",
};

const DELAYS = {
  delay: "is delayed",
  backoff: "is backing off after a failed attempt",
  snooze: "is snoozed by its handler",
};

/**
 * Renders the things that a sentence mentions: as text in the CLI, and as links in the dashboard.
 */
export interface Mentions<Part> {
  name: Part;
  job(job: Pick<RelatedJob, "id" | "name">): Part;
  time(time: Date): Part;
}

type Sentence<Part> = (string | Part)[];

/** A short label for what a pending job that is not yet due waits for. */
export function scheduledText({ scheduledBy, awaitedMessages }: JobSummary): string {
  if (!scheduledBy) return "";
  return `${SCHEDULED_BY[scheduledBy]} ${awaitedMessages.map(quoted).join(", ")}`.trim();
}

export function explainLeft(left: Left): string | undefined {
  const reasons = Object.entries(left) as [keyof Left, number][];
  const parts = reasons.map(([reason, count]) => `${number(count)} ${LEFT[reason]}`);
  return parts.length > 0 ? `Left alone: ${parts.join("; ")}.` : undefined;
}

/**
 * An error's message, with its status, its code and its cause, unless the message has them already.
 */
export function errorText({ message, code, status, cause }: ErrorSummary): string {
  const marks = [status, code].filter((mark) => mark !== undefined && !message.includes(`${mark}`));
  const own = marks.length > 0 ? `[${marks.join(" ")}] ${message}` : message;
  if (!cause || message.includes(cause.message)) return own;
  // Drizzle's message is the whole statement, and would push the cause out of sight.
  return `${own.replace(/^(Failed query):.*/s, "$1")}: ${errorText(cause)}`;
}

/** Why a job is not running, or why it was cancelled. */
export function explainJob<Part>(
  { waitingFor, cancelledBy }: Trace,
  mention: Mentions<Part>,
): Sentence<Part>[] {
  if (!cancelledBy) return waitingFor.map((reason) => explainWait(reason, mention));
  const ended = cancelledBy.status === "failed" ? " failed." : " was cancelled.";
  return [[`It was cancelled because its ${cancelledBy.role} `, mention.job(cancelledBy), ended]];
}

function explainWait<Part>(reason: WaitReason, mention: Mentions<Part>): Sentence<Part> {
  const until = (lead: string, time: Date | null): Sentence<Part> =>
    time ? [lead, mention.time(time), "."] : ["."];
  switch (reason.kind) {
    case "delay":
    case "backoff":
    case "snooze":
      return [`It ${DELAYS[reason.kind]}`, ...until(", and will be due ", reason.until)];
    case "sleep":
      return ["It sleeps", ...until(", and will wake ", reason.until)];
    case "message": {
      const [noun, timeout] = reason.messages[1]
        ? ["messages", ". The first timeout is "]
        : ["message", ", which times out "];
      return [
        `It waits for the ${noun} ${reason.messages.map(quoted).join(", ")}`,
        ...until(timeout, reason.until),
      ];
    }
    case "children":
      return [`It waits for its children from ${reason.steps.map(quoted).join(" and ")}.`];
    case "paused":
    case "keyPaused": {
      const what = reason.kind === "paused" ? mention.name : "its limit key";
      const end = until(". That ends ", reason.until);
      return ["No worker will take it while ", what, " is paused", ...end];
    }
    case "parent":
    case "fifoKey": {
      const { job } = reason;
      const what = reason.kind === "parent" ? "for its parent" : "for its fifoKey, behind";
      const isStuck = job.status === "failed" || job.status === "cancelled";
      const advice =
        reason.kind === "parent"
          ? "Retry the parent, or cancel this job."
          : "Retry or cancel that job.";
      const rest = `, which is ${job.status}.${isStuck ? ` ${advice}` : ""}`;
      return [`It waits ${what} `, mention.job(job), rest];
    }
    case "blocked":
      return ["It is blocked by ", mention.job(reason.job), `, which is ${reason.job.status}.`];
    case "worker":
      return ["It waits for a worker. ", ...explainWorkers(reason, mention)];
    default: {
      const group = reason.group === undefined ? "Its name" : `Its group ${quoted(reason.group)}`;
      const whose = reason.kind === "limit" ? group : "Its key";
      const when = reason.per === undefined ? "at once" : `in ${span(reason.per)}`;
      const end = until(". The next can start ", reason.until);
      return [`${whose} is at its limit of ${counted(reason.max)} ${when}`, ...end];
    }
  }
}

function explainWorkers<Part>(
  { state, count, lastSeenAt, inHand, defined }: WaitReason & { kind: "worker" },
  { name, time }: Mentions<Part>,
): Sentence<Part> {
  // A worker that was killed counts as running until its last report expires.
  const reported = lastSeenAt ? [" It last reported ", time(lastSeenAt), "."] : [];
  if (state === "free")
    return ["A worker that handles ", name, " is running, and has a free slot.", ...reported];
  if (state === "busy") {
    const held = inHand.slice(0, 3).map(({ name, count }) => `${number(count)} of ${name}`);
    const rest = inHand.length > held.length ? " and others" : "";
    const jobs = held.length > 0 ? ` Jobs claimed: ${held.join(", ")}${rest}.` : "";
    const who =
      count > 1 ? `The ${number(count)} workers that handle ` : "The worker that handles ";
    return count > 0
      ? [who, name, ` ${count > 1 ? "are" : "is"} busy.${jobs}`]
      : ["The workers that handle ", name, ` are busy.${jobs}`];
  }
  if (lastSeenAt)
    return ["No worker handles ", name, " now. The last was seen ", time(lastSeenAt), "."];
  const hint = defined ? "." : ", and this queue does not define that name. Is it misspelt?";
  return ["No worker has been seen to handle ", name, hint];
}

/** Names the job that represents a name's jobs in this state, and says why it is not running. */
function explainState<Part>(
  { name, why }: NameStats,
  state: keyof NameStats["why"],
  mention: Mentions<Part>,
): Sentence<Part> {
  const holdup = why[state];
  if (!holdup) return [];
  return [
    state === "scheduled" ? " The next is " : " The oldest is ",
    mention.job({ id: holdup.jobId, name }),
    ".",
    ...holdup.waitingFor.flatMap((reason) => [" ", ...explainWait(reason, mention)]),
  ];
}

/**
 * True if the name has due jobs and no worker, even if something else holds those jobs back too.
 */
export function isUnserved({ oldestWait, workers }: NameStats): boolean {
  return oldestWait !== null && workers.state === "none";
}

export interface Trouble<Part> {
  /** True if the trouble will not end unless someone acts. */
  isStuck: boolean;
  state: "due" | "waiting" | "failed";
  /** For how long it has gone on, in milliseconds. */
  wait: number;
  text: Sentence<Part>;
}

/** What is wrong with a name: due jobs that have waited too long, blocked jobs, and schedules that keep failing. */
export function troubleOf<Part>(
  entry: NameStats,
  mention: Mentions<Part>,
  tolerance: number = BEHIND,
): Trouble<Part>[] {
  const { counts, oldestWait, blocked, failingSchedules } = entry;
  const trouble = (state: "due" | "waiting", wait: number, what: string): Trouble<Part> => ({
    isStuck: state === "waiting" || isUnserved(entry),
    state,
    wait,
    text: [mention.name, what, ...explainState(entry, state, mention)],
  });
  const found: Trouble<Part>[] = [];
  if (oldestWait !== null && oldestWait > tolerance) {
    const what = ` is ${span(oldestWait)} behind, with ${formatCount(counts.due)} due.`;
    found.push(trouble("due", oldestWait, what));
  }
  if (blocked) {
    const what = ` has ${formatCount(blocked.count)} blocked, for up to ${span(blocked.oldestWait)}.`;
    found.push(trouble("waiting", blocked.oldestWait, what));
  }
  if (failingSchedules) {
    const { count, failures, jobId } = failingSchedules;
    const which =
      count > 1
        ? `${number(count)} schedules that keep failing, up to`
        : "a schedule that keeps failing,";
    const job = mention.job({ id: jobId, name: entry.name });
    const text = [
      mention.name,
      ` has ${which} ${number(failures)} attempts in a row. See `,
      job,
      ".",
    ];
    found.push({ isStuck: true, state: "failed", wait: 0, text });
  }
  return found;
}

/** Says why a name's jobs are waiting, for the states in which `troubleOf` sees nothing wrong. */
export function routineWaits<Part>(entry: NameStats, mention: Mentions<Part>): Sentence<Part>[] {
  const troubled = troubleOf(entry, mention).map(({ state }): string => state);
  return (["due", "waiting", "awaiting", "scheduled"] as const)
    .filter((state) => entry.why[state] && !troubled.includes(state))
    .map((state) => [
      mention.name,
      ` has ${formatCount(entry.counts[state])} ${state}.`,
      ...explainState(entry, state, mention),
    ]);
}

/** The latest error of a schedule's jobs, unless a job has completed since. */
export function scheduleError({ lastJob, lastFinished }: ScheduleSummary): ErrorSummary | null {
  const job = lastJob?.error ? lastJob : lastFinished;
  return job && job.status !== "completed" ? job.error : null;
}

/** What keeps a schedule from making jobs, or its jobs from running or completing. */
export function scheduleTrouble(schedule: ScheduleSummary, now: Date): string[] {
  const { abandoned, paused, nextTickAt, skipped, failures } = schedule;
  const late = nextTickAt ? now.getTime() - nextTickAt.getTime() : 0;
  const skips = {
    error: `Its last tick made no job: ${skipped?.error && errorText(skipped.error)}`,
    missed: "Its last tick was missed, and made no job.",
    overlap: "Its last tick was skipped, since the job before had not finished.",
  };
  return [
    failures >= KEEPS_FAILING && `Its last ${number(failures)} attempts have all failed.`,
    abandoned && "No running worker declares it.",
    !abandoned && late > BEHIND && `It is ${span(late)} overdue: no worker is serving it.`,
    !nextTickAt && "It has stopped, until it is saved again.",
    paused && "Its name is paused, so its jobs wait.",
    skipped && skips[skipped.reason],
  ].filter((text) => typeof text === "string");
}

function quoted(name: string): string {
  return JSON.stringify(name);
}
