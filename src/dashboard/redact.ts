import type { Admin, JobDetails, JobSummary } from "../admin/index.js";
import { isObject } from "../options.js";
import type { ErrorRecord } from "../schema/types.js";
import type { DashboardOptions, Shown } from "./types.js";

/** The admin API with `redact` applied to every answer, so that no page can forget to apply it. */
export function redacted(
  admin: Admin,
  hook: NonNullable<DashboardOptions["redact"]>,
  request: Request,
): Admin {
  const value = (name: string, field: Shown["field"], data: unknown): unknown =>
    data === null || data === undefined ? data : hook(data, { name, field, request });
  const text = <Text extends string | null>(name: string, field: Shown["field"], data: Text) =>
    (data === null || data === "" ? data : textOf(value(name, field, data))) as Text;
  const error = (name: string, data: ErrorRecord): ErrorRecord => {
    const shown = value(name, "error", data);
    if (isObject(shown) && typeof shown.message === "string") {
      return { name: "Error", ...shown, message: shown.message };
    }
    return { name: "Error", message: textOf(shown) };
  };

  const summary = <Job extends JobSummary>(job: Job): Job => ({
    ...job,
    error: job.error && error(job.name, job.error),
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
    attempts: job.attempts.map((attempt) => ({ ...attempt, error: error(name, attempt.error) })),
    steps: job.steps.map((step) => ({
      ...step,
      name: text(name, "key", step.name),
      value: value(name, "step", step.value),
    })),
  });

  return {
    ...admin,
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
      const groups = found.groups.map((one) => ({ ...one, error: error(one.name, one.error) }));
      return { ...found, groups };
    },
    async schedules(options) {
      const page = await admin.schedules(options);
      const schedules = page.schedules.map((one) => ({
        ...one,
        key: text(one.name, "key", one.key),
        payload: value(one.name, "payload", one.payload),
      }));
      return { ...page, schedules };
    },
  };
}

function textOf(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}
