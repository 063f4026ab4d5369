// `queue.message`, which defines a kind of message. send.ts has the sender's statements, and receive.ts is the
// handler's side.

import { checkName, schemaOption } from "../../../core/define/spec.js";
import type { QueueSettings, Spec, TablesAndFeatures } from "../../../core/hooks.js";
import { conditionOf } from "../../../core/manage/which.js";
import { checkHandle } from "../../../db/handle.js";
import { invalid, isObject } from "../../../options.js";
import { prepare } from "../../../payloads/validate.js";
import type { Message, Recipient } from "../../../types/waits.js";
import { send, sendOrEnqueue } from "./send.js";

// A global symbol and not a WeakMap, because the message may come from the package's other build (ESM or CommonJS).
const KIND = Symbol.for("drizzle-jobs.message");

interface Kind {
  name: string;
  schema: Spec["payload"];
  tables: TablesAndFeatures;
  /** Gives the JSON to store for this data, if it fits the schema. */
  check(data: unknown): Promise<string>;
}

export function createMessage(queue: QueueSettings, name: string, given: unknown): Message {
  checkName("message", name);
  const { tables, maxPayloadBytes } = queue;
  const schema = schemaOption(`message("${name}"): the second argument`, given);
  const check = async (data: unknown): Promise<string> =>
    (await prepare({ name, part: "data" }, schema, data, maxPayloadBytes)).json;

  const message: Omit<Message, "$input" | "$data"> = {
    name,
    async send(tx, which, data) {
      const where = `send of "${name}"`;
      checkHandle(where, tx);
      const to = Number.isSafeInteger(which)
        ? (which as number)
        : conditionOf(where, which, tables, "send");
      return send(tx, tables, to, { where, name, json: await check(data) });
    },
    async sendOrEnqueue(tx, to, data) {
      const where = `sendOrEnqueue of "${name}"`;
      checkHandle(where, tx);
      return sendOrEnqueue(tx, tables, to as Recipient<unknown>, {
        where,
        name,
        json: await check(data),
        mustBeRead: true,
      });
    },
  };
  const kind: Kind = { name, schema, tables, check };
  return Object.defineProperty(message, KIND, { value: kind }) as Message;
}

export function kindOf(tables: TablesAndFeatures, message: unknown): Kind {
  const kind = isObject(message) && (message[KIND] as Kind | undefined);
  if (kind && kind.tables === tables) return kind;
  throw invalid(
    "job.receive: the second argument",
    "a message from this queue's message()",
    message,
  );
}
