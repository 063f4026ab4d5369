// `job.receive`. The write that stores its outcome also deletes the message, so a message can be neither
// lost nor received twice. messages.ts is the sender's side.

import type { TablesAndFeatures } from "../../../core/seams.js";
import { JobsError } from "../../../errors.js";
import { checkKeys, describe, invalid } from "../../../options.js";
import { reasonOf, toJson } from "../../../payloads/json.js";
import { parse } from "../../../payloads/validate.js";
import type { StepDetails } from "../../../schema/types.js";
import { calledFrom } from "../../../worker/running/called-from.js";
import type { Call, Operation } from "../engine/call.js";
import { invalidStep } from "../engine/refusals.js";
import type { Want } from "../storage/look.js";
import { deadline, timeIsUp } from "../waits/sleep.js";
import { kindOf } from "./messages.js";

interface Received {
  name: string;
  data: unknown;
}

export function receive(
  tables: TablesAndFeatures,
  name: string,
  given: unknown,
  options: { timeout?: unknown; match?: unknown } = {},
): Operation {
  const kinds = [given].flat().map((message) => kindOf(tables, message));
  if (kinds.length === 0) throw invalid("job.receive: the list", "one message or more", given);
  checkKeys("job.receive", options, ["timeout", "match"]);
  const { timeout } = options;
  const messages = kinds.map((kind) => kind.name);
  const details =
    "match" in options ? { messages, match: matchOption(options.match) } : { messages };
  const wants = wantsOf(details);

  return {
    kind: "receive",
    name,
    details,
    deadline: timeout === undefined ? undefined : deadline("job.receive: timeout", timeout),
    ending(call, sight) {
      const until = sight.deadlines.get(name) ?? Infinity;
      const answer = sight.answers.get(name);
      if (answer) return { at: until, outcome: () => ({ json: answer }) };
      // What counts is when it was sent, and not how soon a worker gets to it.
      const message = sight.messages.find((sent) => wants.includes(sent.want));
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

// Every look and every send carries it.
const MAX_MATCH_BYTES = 16_384;

/** JSON leaves out what is undefined, and a match that lacked its key would take any message. */
function matchOption(match: unknown): unknown {
  let json: string;
  try {
    json = toJson(match, MAX_MATCH_BYTES);
  } catch (error) {
    throw new JobsError("INVALID_OPTION", `job.receive: ${reasonOf("match", error)}.`);
  }
  JSON.stringify({ match }, (key, value) => {
    if (value !== undefined) return value;
    throw new JobsError(
      "INVALID_OPTION",
      `job.receive: ${describe(key)} is undefined, so the match would take messages that it is not meant to.`,
    );
  });
  return JSON.parse(json);
}

/** What a wait with these details looks for, each as the JSON of a `Want`. */
export function wantsOf({ messages = [], match }: StepDetails = {}): string[] {
  return messages.map((name) =>
    JSON.stringify((match === undefined ? [name] : [name, match]) satisfies Want),
  );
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
      if (!suspect || matchesDiffer(suspect.call, call)) continue;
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

function matchesDiffer(one: Call, other: Call): boolean {
  const [a, b] = [one, other].map(({ operation }) => JSON.stringify(operation.details?.match));
  return a !== undefined && b !== undefined && a !== b;
}
