// `job.receive`. The write that stores its outcome also deletes the message, so a message can be neither
// lost nor received twice. messages.ts is the sender's side.
import type { TablesAndFeatures } from "../../core/seams.js";
import { parse } from "../../core/validate.js";
import type { JobsError } from "../../errors.js";
import { checkKeys, describe, invalid } from "../../options.js";
import { calledFrom } from "../../worker/called-from.js";
import type { Call, Operation } from "./call.js";
import { kindOf } from "./messages.js";
import { invalidStep } from "./refusals.js";
import { deadline, timeIsUp } from "./sleep.js";

interface Received {
  name: string;
  data: unknown;
}

export function receive(
  tables: TablesAndFeatures,
  name: string,
  given: unknown,
  options: { timeout?: unknown } = {},
): Operation {
  const kinds = [given].flat().map((message) => kindOf(tables, message));
  if (kinds.length === 0) throw invalid("job.receive: the list", "one message or more", given);
  checkKeys("job.receive", options, ["timeout"]);
  const { timeout } = options;
  const messages = kinds.map((kind) => kind.name);

  return {
    kind: "receive",
    name,
    details: { messages },
    deadline: timeout === undefined ? undefined : deadline("job.receive: timeout", timeout),
    ending(call, sight) {
      // What counts is when it was sent, and not how soon a worker gets to it.
      const until = sight.deadlines.get(name) ?? Infinity;
      const message = sight.messages.find((sent) => messages.includes(sent.name));
      if (!message || Math.floor(message.sentAt) > until) return timeIsUp(call, sight);
      const json = `{"name":${JSON.stringify(message.name)},"data":${message.data}}`;
      return { at: message.sentAt, outcome: () => ({ json, takes: message.id }) };
    },
    async read(value) {
      if (value === undefined) return undefined;
      const got = value as Received;
      const kind = kinds.find((kind) => kind.name === got.name);
      if (!kind) {
        throw invalidStep(
          `The step ${describe(name)} received "${got.name}" in an earlier run of this job, and no longer asks for that. Keep it in the list, or give the new step a new name.`,
        );
      }
      const json = JSON.stringify(got.data);
      return { ...got, data: await parse({ name: got.name, part: "data" }, kind.schema, json) };
    },
  };
}

/**
 * A `receive` that has lost a native race inside a helper still takes its message, since it makes the same
 * calls as a listener in the background. If the handler later asks for that message again, it would wait
 * for one that has come and gone. So that is refused.
 */
export class LostReceives {
  /** By message, a `receive` that took one when the handler may no longer have been waiting for it. */
  readonly #suspects = new Map<string, { call: Call; count: number }>();

  /** For the moment at which a call gives `value`, as the handler's `count`th outcome. */
  check(call: Call, value: unknown, count: number): (() => void) | undefined {
    // Only another outcome, handed out since the call, can have won a race against it.
    if (call.entry.kind !== "receive" || !value || count === call.madeAfter + 1) return undefined;
    return () => {
      if (calledFrom("awaitJobHandler", "awaitJobBranch")) return;
      this.#suspects.set((value as Received).name, { call, count });
    };
  }

  refusalOf(call: Call): JobsError | undefined {
    for (const message of call.operation.details?.messages ?? []) {
      const suspect = this.#suspects.get(message);
      if (!suspect) continue;
      // A listener's own next `receive` follows from its last one.
      let { cause } = call;
      while (cause && cause !== suspect.call && cause.madeAfter >= suspect.count)
        ({ cause } = cause);
      if (cause === suspect.call) {
        this.#suspects.delete(message);
        continue;
      }
      return invalidStep(
        `The step ${describe(suspect.call.entry.name)} took the message "${message}" while the handler was not waiting for it, as after a lost Promise.race(), and ${describe(call.entry.name)} would miss that message. Use job.race(), whose losers take no message.`,
      );
    }
    return undefined;
  }
}
