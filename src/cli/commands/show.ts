// The `show` command, which prints one job: why it waits, its data, its steps and its errors.

import type { Command } from "commander";
import { errorText } from "../../admin/diagnosis/explain.js";
import { number, OUTCOMES, relative, span, utc } from "../../admin/format.js";
import type { Call, FailedAttempt, RelatedJob, Trace, TraceOptions } from "../../admin/index.js";
import { leftOut, lengthOf, type Row, rowsOfTrace, tallyOf } from "../../admin/jobs/trace-rows.js";
import { MAX_INT } from "../../options.js";
import type { ErrorRecord } from "../../schema/types.js";
import { openApp } from "../app.js";
import { noSuchJob } from "../errors.js";
import { integer, jobId, once } from "../input/arguments.js";
import { whyItWaits } from "../output/mentions.js";
import { STATUS_STYLES } from "../output/status-styles.js";
import { paint, printable, toJson } from "../output/terminal.js";

export function addShow(program: Command): void {
  program
    .command("show")
    .description("print one job with its trace, and why it waits")
    .argument("<id>", "the job's id", jobId)
    .option("--first <n>", "the number of the first step to show", once(integer(1, MAX_INT)))
    .option("--last <n>", "the number of the last step to show", once(integer(1, MAX_INT)))
    .option("--find <text>", "only the steps whose names contain this", once(String))
    .option("--failed", "only the steps that failed or were retried")
    .action(async (id: number, part: TraceOptions, command: Command) => {
      const app = await openApp(command);
      const isWhole = Object.keys(part).length === 0;
      const trace = await app.admin.trace(id, part);
      if (!trace) throw noSuchJob(id);
      // With `--json`, the answer has every step, unless a flag has asked for only some.
      const isForScript = isWhole && app.json;
      app.answer(isForScript ? await app.admin.get(id) : trace, () => lines(trace, isWhole));
    });
}

function lines(job: Trace, isWhole: boolean): string[] {
  const { now, attempts } = job;
  const json = (value: unknown) => ((value ?? null) === null ? [] : toJson(value).split("\n"));
  const sections = {
    "Why it waits": whyItWaits(job).map(printable),
    Payload: toJson(job.payload).split("\n"),
    Result: json(job.result),
    Progress: json(job.progress),
    Trace: job.stepCount + job.inbox.length > 0 ? traceLines(job, isWhole) : [],
    "Depends on": related(job.parents, job.parentCount),
    "Needed by": related(job.children, job.childCount),
    "Failed attempts": attempts.flatMap((one) => attemptLines(one, now, one === attempts.at(-1))),
    "Left out": leftOut(job),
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

function facts(job: Trace): string[] {
  const at = (time: Date | null): string | null => time && moment(time, job.now);
  const allowed = job.maxAttempts === null ? "" : ` of ${job.maxAttempts} allowed`;
  const all = Object.entries({
    Created: at(job.createdAt),
    "Called by": job.caller && mention(job.caller),
    Tick: at(job.tickAt),
    Due: at(job.runAt),
    Started: at(job.startedAt),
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

/**
 * A line for each row of the trace: the step's number, the time since the enqueue, and the
 * duration.
 */
function traceLines(trace: Trace, isWhole: boolean): string[] {
  const rows = rowsOfTrace(trace, isWhole);
  if (rows.length === 0) return ["No step matches."];
  const width = String(trace.stepCount).length;
  return rows.flatMap((row) => {
    const { kind, title, note, tone, startedAt, span: step } = row;
    const place = String(step?.number ?? "").padStart(width);
    const since = `+${span(+startedAt - +trace.createdAt)}`.padStart(8);
    const times = `${place} ${since} ${lengthOf(row).padStart(7)}  `;
    const branch = step?.race ? `${step.race.name}/${step.race.branch}: ` : "";
    const words = printable(`${branch}${title}${note && ` (${note})`}`);
    const head = `${paint("dim", times)}${paint(STATUS_STYLES[tone], kind.padEnd(8))}  ${words}`;
    return [
      head,
      ...detailLines(row).map((line) => " ".repeat(times.length + 12) + printable(line)),
    ];
  });
}

function detailLines({ value, error, fold, span: step }: Row): string[] {
  const alone = (first: number, last: number): string => `see --first ${first} --last ${last}`;
  return [
    fold && alone(fold.first, fold.last),
    step?.isLarge && `a large value: ${alone(step.number, step.number)}`,
    step?.match !== undefined && `match: ${JSON.stringify(step.match)}`,
    ...(step?.tries ?? []).map((one) => `attempt ${one.attempt}: ${errorText(one.error)}`),
    error && (!step || step.error) && `${error.name}: ${errorText(error)}`,
    value !== undefined && value !== null && JSON.stringify(value),
    ...(step?.children ? childLines(step.children) : []),
  ].filter((line) => typeof line === "string");
}

function childLines({ jobs }: Call): string[] {
  return jobs.flatMap((job) => [
    `${mention(job)}${job.error ? `: ${errorText(job.error)}` : ""}`,
    ...(job.calls ?? []).flatMap((call) => [
      `  ${call.step}: ${number(call.total)} × ${call.name}: ${tallyOf(call)}`,
      ...childLines(call).map((line) => `    ${line}`),
    ]),
  ]);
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
