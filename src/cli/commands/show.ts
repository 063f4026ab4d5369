import type { Command } from "commander";
import { earlierAttempts } from "../../admin/explain.js";
import { formatCount, number, OUTCOMES, relative, utc } from "../../admin/format.js";
import type {
  Call,
  FailedAttempt,
  JobDetails,
  ReachedWait,
  RelatedJob,
} from "../../admin/index.js";
import type { ErrorRecord } from "../../schema/types.js";
import { openApp } from "../app.js";
import { noSuchJob } from "../errors.js";
import { jobId } from "../input.js";
import { whyItWaits } from "../mentions.js";
import { STATUS_STYLES } from "../status-styles.js";
import { paint, printable, toJson } from "../terminal.js";

export function addShow(program: Command): void {
  program
    .command("show")
    .description("print one job in full, and why it waits")
    .argument("<id>", "the job's id", jobId)
    .action(async (id: number, _flags, command: Command) => {
      const app = await openApp(command);
      const job = await app.admin.get(id);
      if (!job) throw noSuchJob(id);
      app.answer(job, () => lines(job));
    });
}

function lines(job: JobDetails): string[] {
  const { now, attempts, steps } = job;
  const json = (value: unknown) => ((value ?? null) === null ? [] : toJson(value).split("\n"));
  const earlier = earlierAttempts(job);
  const sections = {
    "Why it waits": whyItWaits(job).map(printable),
    Payload: toJson(job.payload).split("\n"),
    Result: json(job.result),
    Progress: json(job.progress),
    Steps: steps
      .filter(({ kind }) => kind === "step")
      .map(({ name, value }) =>
        printable(value === undefined ? name : `${name}: ${JSON.stringify(value)}`),
      ),
    Waits: job.waits
      .filter(({ children }) => !children)
      .map((wait) => printable(waitLine(wait, now))),
    [job.finishedAt ? "Messages never received" : "Messages not yet received"]: job.inbox.map(
      ({ name, data }) => printable(`${name}: ${JSON.stringify(data)}`),
    ),
    Children: callLines(job.calls),
    "Depends on": related(job.parents, job.parentCount),
    "Needed by": related(job.children, job.childCount),
    "Failed attempts": [
      ...(earlier ? [earlier] : []),
      ...attempts.flatMap((one) => attemptLines(one, now, one === attempts.at(-1))),
    ],
  };
  const title = paint("bold", `Job ${job.id}  ${printable(job.name)}`);
  return [
    `${title}  ${paint(STATUS_STYLES[job.status], job.status)}`,
    ...facts(job),
    ...Object.entries(sections).flatMap(([heading, body]) =>
      body.length > 0 ? ["", paint("bold", heading), ...body.map((line) => `  ${line}`)] : [],
    ),
  ];
}

function facts(job: JobDetails): string[] {
  const at = (time: Date | null): string | null => time && moment(time, job.now);
  const allowed = job.maxAttempts === null ? "" : ` of ${job.maxAttempts} allowed`;
  const all = Object.entries({
    Created: at(job.createdAt),
    "Called by": job.caller && mention(job.caller),
    Tick: at(job.tickAt),
    Due: at(job.runAt),
    Started: at(job.lockedAt),
    "Lease ends": at(job.lockedUntil),
    Finished: at(job.finishedAt),
    Attempts: `${job.attempt}, with ${job.failures} failed${allowed}`,
    Priority: job.priority ? String(job.priority) : null,
    uniqueKey: job.uniqueKey,
    fifoKey: job.fifoKey,
    limitKey: job.limitKey,
    ...job.linkText,
  }).filter((fact): fact is [string, string] => fact[1] !== null);
  const width = Math.max(...all.map(([label]) => label.length));
  return all.map(([label, text]) => `  ${paint("dim", label.padEnd(width))}  ${printable(text)}`);
}

function waitLine(
  { step, kind, until, messages, received, endedAt, woken, lostRace }: ReachedWait,
  now: Date,
): string {
  const what = kind === "sleep" ? "a sleep" : `for ${messages.join(" or ")}`;
  if (!endedAt) return `${step}: ${what}${until ? `, until ${moment(until, now)}` : ""}`;
  if (lostRace) return `${step}: ${what}, lost its race ${relative(endedAt, now)}`;
  const end = received
    ? `got ${received.name} ${JSON.stringify(received.data)}`
    : woken
      ? "ended by hand"
      : "whose time ran out";
  return `${step}: ${what}, ${end} ${relative(endedAt, now)}`;
}

function callLines(calls: Call[]): string[] {
  return calls.flatMap(({ step, name, total, counts, jobs }) => {
    const tallies = Object.entries(counts).map(
      ([status, count]) => `${formatCount(count)} ${status}`,
    );
    const below = jobs.flatMap((job) => [
      printable(mention(job)),
      ...callLines(job.calls ?? []).map((line) => `  ${line}`),
    ]);
    const head = printable(`${step}: ${number(total)} × ${name} (${tallies.join(", ")})`);
    return [head, ...below.map((line) => `  ${line}`)];
  });
}

function mention({ id, name, status }: RelatedJob): string {
  return `job ${id} (${name}, ${status})`;
}

function moment(time: Date, now: Date): string {
  return `${utc(time)} (${relative(time, now)})`;
}

function related(jobs: RelatedJob[], count: number): string[] {
  const more = count > jobs.length ? [`and ${count - jobs.length} more`] : [];
  return [...jobs.map((job) => printable(mention(job))), ...more];
}

function attemptLines(failed: FailedAttempt, now: Date, withStack: boolean): string[] {
  const head = `Attempt ${failed.attempt} ${OUTCOMES[failed.outcome]}`;
  const body = errorLines(failed.error, withStack).map((line) => `  ${line}`);
  return [`${head} ${paint("dim", `at ${moment(failed.finishedAt, now)}`)}`, ...body];
}

function errorLines(error: ErrorRecord, withStack: boolean, lead = ""): string[] {
  const frames = withStack ? (error.stack?.match(/(?<=^ +)at .*/gm) ?? []) : [];
  return [
    paint("red", printable(`${lead}${error.name}: ${error.message}`)),
    ...frames.map((frame) => paint("dim", `  ${printable(frame)}`)),
    ...(error.errors ?? []).flatMap((member) => errorLines(member, false, "  ")),
    ...(error.cause ? errorLines(error.cause, withStack, "Caused by ") : []),
  ];
}
