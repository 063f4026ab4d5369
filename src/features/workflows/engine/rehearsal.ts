// The options `steps` and `interrupt` of the test helper `t.run`, which stand in for a call's work and force a
// replay after each step. A real worker has no `host.rehearsal`, so none of this applies to it.
import { errorRecord } from "../../../core/settle/error-record.js";
import { JobsError } from "../../../errors.js";
import { describe } from "../../../options.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { stepJson } from "../steps/value.js";
import { Call, type Outcome } from "./call.js";

export function hasStandIn({ host }: WorkflowRun, { entry }: Call): boolean {
  return host.rehearsal !== undefined && Object.hasOwn(host.rehearsal.steps, entry.name);
}

/** The outcome that a call would have, had its work given the test's value. An `Error` stands for a failure. */
export function standInFor({ host, job }: WorkflowRun, { entry }: Call): Outcome {
  const { name, kind, details } = entry;
  const given = host.rehearsal?.steps[name];
  const json = (value: unknown): string | undefined =>
    stepJson(`steps[${describe(name)}]`, value, job.spec.maxPayloadBytes);
  const childOf = (result: unknown): object =>
    result instanceof Error
      ? { id: 0, status: "failed", error: errorRecord(result) }
      : { id: 0, status: "completed", result };

  if (kind === "call") return { json: json(childOf(given)), failed: given instanceof Error };
  if (given instanceof Error && (kind === "step" || kind === "race"))
    return { failure: { thrown: given } };
  if (kind === "sleep" || (kind === "receive" && given === undefined)) return {};
  if (kind === "receive") {
    const [only, ...others] = details.messages ?? [];
    return { json: json(others.length > 0 ? given : { name: only, data: given }) };
  }
  if (kind !== "callMany" && !details.stream) return { json: json(given) };
  if (!Array.isArray(given))
    throw new JobsError(
      "INVALID_STEP",
      `steps[${describe(name)}] must be an array, of its children's results or its chunks.`,
    );
  if (details.stream) return { json: json(given) };
  return {
    json: json(given.map(childOf)),
    failed: given.some((result) => result instanceof Error),
  };
}

/**
 * True if the job is to be released now that this call has completed. That never happens while another call is
 * running.
 */
export function isRehearsedInterruption(
  workflow: {
    running: WorkflowRun;
    working: ReadonlySet<object>;
    lifecycle: { isRunning: boolean };
  },
  call: Call,
): boolean {
  const { running, working, lifecycle } = workflow;
  if (!running.host.rehearsal?.interrupt || !lifecycle.isRunning || running.stage !== "running")
    return false;
  const isAlone = [...working].every((task) => task === call || !(task instanceof Call));
  return isAlone && call.entry.status === "completed" && !call.detached;
}
