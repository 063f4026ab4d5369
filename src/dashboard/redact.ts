// Applies the app's `redact` option to everything that can hold the app's data: payloads, results,
// errors, keys and step names.

import type { Context } from "../admin/context.js";
import type { Call, JobSummary, Span, Trace, WaitReason } from "../admin/index.js";
import { adminOn } from "../admin/methods.js";
import { isObject } from "../options.js";
import type { ErrorRecord } from "../schema/types.js";
import type { DashboardOptions, Shown } from "./types.js";
import type { Visit } from "./visit.js";

const CHILD_FAILED = /Job \d+ \("(.+?)"\) failed/g;

/** The admin API with `redact` applied to every answer, so that no page can forget to apply it. */
export function redacted(
  unredacted: Context,
  hook: NonNullable<DashboardOptions["redact"]>,
  request: Request,
): Pick<Visit, "admin" | "context"> {
  const value = (name: string, field: Shown["field"], data: unknown): unknown =>
    data === null || data === undefined ? data : hook(data, { name, field, request });
  const text = <Text extends string | null>(name: string, field: Shown["field"], data: Text) =>
    (data === null || data === "" ? data : textOf(value(name, field, data))) as Text;
  const error = (name: string, data: ErrorRecord): ErrorRecord => {
    // The error of `job.call` repeats its child's, so the hook gets it under that name too.
    const children = [...String(data.message).matchAll(CHILD_FAILED)].map(
      ([, child]) => child as string,
    );
    const shown = [...children.reverse(), name].reduce(errorFor, data);
    return shown.step === undefined ? shown : { ...shown, step: text(name, "key", shown.step) };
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
  const call = (name: string, one: Call): Call => {
    const step = text(name, "key", one.step);
    const jobs = one.jobs.map((job) => ({
      ...withError(job.name, job),
      calls: job.calls?.map((own) => call(job.name, own)) ?? null,
    }));
    return { ...one, step, jobs, filter: step === one.step ? one.filter : undefined };
  };
  const span = (name: string, one: Span): Span => {
    const { kind, race, children } = one;
    // A call's value and error are its child's, so the hook gets them under that name first.
    const child = kind === "call" ? children?.name : undefined;
    const own = child === undefined ? one : withError(child, one);
    return {
      ...withError(name, own),
      name: text(name, "key", one.name),
      value:
        kind === "receive"
          ? value(name, "message", one.value)
          : value(
              name,
              "step",
              child === undefined ? one.value : value(child, "result", one.value),
            ),
      match: value(name, "message", one.match),
      tries: one.tries.map((tried) => withError(name, tried)),
      race: race && { name: text(name, "key", race.name), branch: text(name, "key", race.branch) },
      winner: text(name, "key", one.winner),
      children: children && call(name, children),
    };
  };
  const details = ({ name, ...job }: Trace): Trace => ({
    ...summary({ name, ...job }),
    payload: value(name, "payload", job.payload),
    result: value(name, "result", job.result),
    progress: value(name, "progress", job.progress),
    uniqueKey: text(name, "key", job.uniqueKey),
    fifoKey: text(name, "key", job.fifoKey),
    limitKey: text(name, "key", job.limitKey),
    attempts: job.attempts.map((attempt) => withError(name, attempt)),
    spans: job.spans.map((one) => span(name, one)),
    inbox: job.inbox.map((sent) => ({ ...sent, data: value(name, "message", sent.data) })),
    waitingFor: reasons(name, job.waitingFor),
  });

  const context: Context = { ...unredacted, showError: error };
  const admin = adminOn(context);
  const shown: Visit["admin"] = {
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
    async trace(id, options) {
      const stored = await admin.trace(id, options);
      if (!stored) return undefined;
      const job = details(stored);
      // Spans are matched again by their redacted names, so that a search cannot reveal a hidden
      // name.
      const find = options?.find?.toLowerCase() ?? "";
      return { ...job, spans: job.spans.filter(({ name }) => name.toLowerCase().includes(find)) };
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
