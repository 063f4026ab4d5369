import type { Context } from "../admin/context.js";
import type { Admin, Call, JobDetails, JobSummary, WaitReason } from "../admin/index.js";
import { adminOn } from "../admin/methods.js";
import { isObject } from "../options.js";
import type { ErrorRecord } from "../schema/types.js";
import type { DashboardOptions, Shown } from "./types.js";

const CHILD_FAILED = /Job \d+ \("(.+?)"\) failed/g;

/** The admin API with `redact` applied to every answer, so that no page can forget to apply it. */
export function redacted(
  unredacted: Context,
  hook: NonNullable<DashboardOptions["redact"]>,
  request: Request,
): { admin: Admin; context: Context } {
  const value = (name: string, field: Shown["field"], data: unknown): unknown =>
    data === null || data === undefined ? data : hook(data, { name, field, request });
  const text = <Text extends string | null>(name: string, field: Shown["field"], data: Text) =>
    (data === null || data === "" ? data : textOf(value(name, field, data))) as Text;
  const error = (name: string, data: ErrorRecord): ErrorRecord => {
    // The error of `job.call` repeats its child's, so the hook gets it under that name too.
    const children = [...String(data.message).matchAll(CHILD_FAILED)].map(
      ([, child]) => child as string,
    );
    return [...children.reverse(), name].reduce(errorFor, data);
  };
  const errorFor = (data: ErrorRecord, name: string): ErrorRecord => {
    const shown = value(name, "error", data);
    if (isObject(shown) && typeof shown.message === "string") {
      return { name: "Error", ...shown, message: shown.message };
    }
    return { name: "Error", message: textOf(shown) };
  };

  const reasons = (name: string, all: WaitReason[]): WaitReason[] =>
    all.map((reason) =>
      reason.kind === "children"
        ? { ...reason, steps: reason.steps.map((step) => text(name, "key", step)) }
        : reason,
    );
  const calls = (name: string, all: Call[]): Call[] =>
    all.map((call) => ({
      ...call,
      step: text(name, "key", call.step),
      jobs: call.jobs.map((job) => ({ ...job, calls: job.calls && calls(job.name, job.calls) })),
    }));
  const message = <Sent extends { data: unknown }>(name: string, sent: Sent): Sent => ({
    ...sent,
    data: value(name, "message", sent.data),
  });
  const withError = <Has extends { error: ErrorRecord | null }>(name: string, has: Has): Has => ({
    ...has,
    error: has.error && error(name, has.error),
  });

  const summary = <Job extends JobSummary>(job: Job): Job => ({
    ...withError(job.name, job),
    linkText: Object.fromEntries(
      Object.entries(job.linkText).map(([key, data]) => [key, text(job.name, "link", data)]),
    ),
  });
  const details = ({ name, ...job }: JobDetails): JobDetails => ({
    ...summary({ name, ...job }),
    payload: value(name, "payload", job.payload),
    result: value(name, "result", job.result),
    progress: value(name, "progress", job.progress),
    uniqueKey: text(name, "key", job.uniqueKey),
    fifoKey: text(name, "key", job.fifoKey),
    limitKey: text(name, "key", job.limitKey),
    attempts: job.attempts.map((attempt) => withError(name, attempt)),
    steps: job.steps.map((step) => ({
      ...step,
      name: text(name, "key", step.name),
      // A wait's value repeats its message, or its child's result or error, which have fields of their own.
      value: step.kind === "step" ? value(name, "step", step.value) : undefined,
    })),
    waits: job.waits.map((wait) => ({
      ...wait,
      step: text(name, "key", wait.step),
      received: wait.received && message(name, wait.received),
    })),
    inbox: job.inbox.map((sent) => message(name, sent)),
    calls: calls(name, job.calls),
    waitingFor: reasons(name, job.waitingFor),
  });

  const context: Context = { ...unredacted, showError: error };
  const admin = adminOn(context);
  const shown: Admin = {
    ...admin,
    async stats() {
      const stats = await admin.stats();
      for (const { name, why } of stats.names) {
        for (const holdup of Object.values(why))
          holdup.waitingFor = reasons(name, holdup.waitingFor);
      }
      return stats;
    },
    async list(filter, options) {
      const page = await admin.list(filter, options);
      return { ...page, jobs: page.jobs.map(summary) };
    },
    async get(id) {
      const job = await admin.get(id);
      return job && details(job);
    },
    async failures(options) {
      const found = await admin.failures(options);
      const groups = found.groups.map((one) => ({
        ...withError(one.name, one),
        mainWordings: one.mainWordings.map((wording) => withError(one.name, wording)),
      }));
      return { ...found, groups };
    },
    async schedules(options) {
      const page = await admin.schedules(options);
      const schedules = page.schedules.map((one) => ({
        ...one,
        key: text(one.name, "key", one.key),
        payload: value(one.name, "payload", one.payload),
        lastJob: one.lastJob && withError(one.name, one.lastJob),
        lastFinished: one.lastFinished && withError(one.name, one.lastFinished),
        skipped: one.skipped && withError(one.name, one.skipped),
      }));
      return { ...page, schedules };
    },
  };
  return { admin: shown, context };
}

function textOf(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}
