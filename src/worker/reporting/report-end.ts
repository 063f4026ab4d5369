import { startsOnce } from "../../core/define/spec.js";
import type { LeaseState } from "../../core/settle/fence.js";
import { eventOf, type HeldJob } from "../held-job.js";
import { label, type Reporter } from "./reporter.js";

/**
 * Emits the event and writes the log line for a job that the worker no longer holds. The database's
 * `state` counts, not what the worker meant to store.
 */
export function reportEnd(reporter: Reporter, job: HeldJob, state: LeaseState): void {
  const event = eventOf(job);
  const { outcome, startedAt, endedAt, unread = 0 } = job;
  const stored = state !== "lost" && state !== "deleted";

  if (state === "completed") {
    const duration = startedAt === undefined ? 0 : (endedAt ?? performance.now()) - startedAt;
    // The fields are listed one by one, since a spread is slow enough to show in the rate of quick jobs.
    reporter.emit("completed", {
      id: event.id,
      name: event.name,
      attempt: event.attempt,
      duration,
      unread,
    });
    if (unread > 0) {
      const messages = unread === 1 ? "1 unread message" : `${unread} unread messages`;
      reporter.log("warn", `${label(event)} completed with ${messages}`, {
        ...event,
        unread,
      });
    }
  } else if (state === "cancelled") {
    reporter.emit("cancelled", event);
  } else if (stored && outcome?.kind === "fail") {
    if (outcome.retryIn === null) reporter.failed(event, outcome.thrown);
    else reporter.retrying(event, outcome.thrown, outcome.retryIn);
  } else if (stored && outcome?.kind === "release") {
    reporter.emit(outcome.snooze === null ? "released" : "snoozed", event);
  } else if (stored && outcome?.kind === "park") {
    reporter.emit("parked", event);
  } else if (stored && outcome?.kind === "restart") {
    reporter.emit("restarted", event);
  } else {
    const why =
      state === "deleted"
        ? "was deleted while it ran"
        : `lost its lease${startsOnce(job.spec) ? "" : ", and may run again"}`;
    if (startedAt !== undefined) reporter.log("warn", `${label(event)} ${why}`, event);
    reporter.emit("lost", event);
  }
}
