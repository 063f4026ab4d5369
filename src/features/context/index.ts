// The queue's `context`: a value that travels from each enqueue to its handler, beside the payload.
import { sql } from "drizzle-orm";
import type { Spec } from "../../core/hooks.js";
import type { ClaimedRow } from "../../core/types.js";
import { JobsError } from "../../errors.js";
import { reasonOf, toJson } from "../../payloads/json.js";
import type { WorkerFeature } from "../../worker/hooks.js";

/**
 * The limit is small because a context is stored with every job, and is not counted when a claim
 * limits its size in bytes.
 */
const MAX_BYTES = 8_192;

export function contextFrom(context: () => unknown): WorkerFeature {
  function read({ name }: Spec): string {
    const value = context();
    if (value instanceof Promise)
      throw new JobsError("INVALID_OPTION", "The queue's `context` cannot be async.");
    try {
      return toJson(value, MAX_BYTES);
    } catch (error) {
      // The advice for a payload that is too large does not apply here.
      const reason = reasonOf("context", error).replace(/, or raise maxPayloadBytes.*/, "");
      throw new JobsError(
        "INVALID_OPTION",
        `The context of job "${name}" cannot be stored: ${reason}.`,
      );
    }
  }

  return {
    insert(insertion, next) {
      // A job from a schedule has no request behind it, and so no context.
      if (insertion.jobs[0]?.row.tick_at) return next(insertion);
      // A null is stored too, so that a debounced job does not keep the context of an earlier call.
      const value: unknown = JSON.parse(read(insertion.spec));
      for (const { row } of insertion.jobs) row.dj_context = value;
      return next(insertion);
    },
    insertFrom: {
      async wrap(insertion, next) {
        const value = sql`nullif(${read(insertion.spec)}::text, 'null')::jsonb`;
        return next({ ...insertion, values: { ...insertion.values, dj_context: value } });
      },
    },

    onClaim: () => ({ returning: sql`job.dj_context::text as context` }),
    jobValues: {
      context(row) {
        const json = (row as ClaimedRow & { context: string | null }).context;
        return json === null ? undefined : JSON.parse(json);
      },
    },
  };
}
