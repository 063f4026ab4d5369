// `job.receive`. The write that stores its outcome also deletes the message, so a message can be neither
// lost nor received twice. messages.ts is the sender's side.

import type { TablesAndFeatures } from "../../../core/hooks.js";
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

// The match is limited because every look and every send has to evaluate it.
const MAX_MATCH_BYTES = 16_384;

/** Refuses a match with an undefined value. JSON would drop that key, and the match would then accept any message. */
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
 * A `receive` inside a helper function that has lost a `Promise.race` still takes its message, because the library
 * cannot tell it from a listener that runs in the background. If the handler later asks for that message again, it
 * would wait for one that has come and gone. This class detects that, and has the later `receive` refused.
 */
export class LostReceives {
  /** By the message's name, a `receive` that took one when the handler may no longer have been waiting for it. */
  readonly #possiblyLost = new Map<string, { call: Call; count: number }>();

  /**
   * Called as `value` is handed out, as the handler's `count`th outcome. If the call may have lost a race, this
   * gives a function that looks at who is awaiting it.
   */
  check(call: Call, value: unknown, count: number): (() => void) | undefined {
    // Only another outcome, handed out since the call, can have won a race against it.
    if (call.entry.kind !== "receive" || !value || count === call.madeAfter + 1) return undefined;
    return () => {
      if (calledFrom("awaitJobHandler", "awaitJobBranch")) return;
      this.#possiblyLost.set((value as Received).name, { call, count });
    };
  }

  refusalOf(call: Call): JobsError | undefined {
    for (const message of call.operation.details?.messages ?? []) {
      const earlier = this.#possiblyLost.get(message);
      if (!earlier || matchesDiffer(earlier.call, call)) continue;
      // A listener's next `receive` is fine. It can be recognised, because it follows from the outcome of its last
      // one.
      let { cause } = call;
      while (cause && cause !== earlier.call && cause.madeAfter >= earlier.count)
        ({ cause } = cause);
      if (cause === earlier.call) {
        this.#possiblyLost.delete(message);
        continue;
      }
      return invalidStep(
        `The step ${describe(earlier.call.entry.name)} took the message "${message}" while the handler was not waiting for it, as after a lost Promise.race(), and ${describe(call.entry.name)} would miss that message. Use job.race(), whose losers take no message.`,
      );
    }
    return undefined;
  }
}

function matchesDiffer(one: Call, other: Call): boolean {
  const [a, b] = [one, other].map(({ operation }) => JSON.stringify(operation.details?.match));
  return a !== undefined && b !== undefined && a !== b;
}
