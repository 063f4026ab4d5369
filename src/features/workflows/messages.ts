// Messages. One is added to the inbox in each job's own row, and taken out by the write that stores
// the step which received it. So it commits with its sender, and can be neither lost nor doubled.
import { type SQL, sql } from "drizzle-orm";
import { notifyOfTopics } from "../../core/notify.js";
import type { QueueSettings, Spec, TablesAndFeatures } from "../../core/seams.js";
import { checkName, schemaOption } from "../../core/spec.js";
import { parse, prepare } from "../../core/validate.js";
import { conditionOf } from "../../core/which.js";
import { executeJson } from "../../db/execute.js";
import { checkHandle, type Handle } from "../../db/handle.js";
import { millis } from "../../db/params.js";
import { JobsError } from "../../errors.js";
import { checkKeys, describe, invalid, isObject } from "../../options.js";
import type { Message } from "../../types/waits.js";
import { wake } from "./parking.js";
import { deadline, type Request, timeIsUp } from "./wait.js";

// Each send rewrites the inbox. And a job has no more steps than this to receive them with.
const MAX_MESSAGES = 1_000;
const MAX_BYTES = 4 * 2 ** 20;

// Not a WeakMap: the message may come from the package's other build.
const KIND = Symbol.for("drizzle-jobs.message");

interface Kind {
  name: string;
  schema: Spec["payload"];
  tables: TablesAndFeatures;
}

export function createMessage(queue: QueueSettings, name: string, given: unknown): Message {
  checkName("message", name);
  const { tables, maxPayloadBytes } = queue;
  const schema = schemaOption(`message("${name}"): the second argument`, given);
  const where = `send of "${name}"`;

  const message: Omit<Message, "$data"> = {
    name,
    async send(tx, which, data) {
      checkHandle(where, tx);
      const condition = conditionOf(where, which);
      const { json } = await prepare({ name, part: "data" }, schema, data, maxPayloadBytes);
      const { reached, full } = await send(tx, tables, condition, name, json);
      if (full === null) return reached;
      throw new JobsError(
        "INBOX_FULL",
        `${where}: job ${full} has ${MAX_MESSAGES} messages or 4 MiB that it has not received, so no job got this one. ` +
          "If that job is not meant to get it, narrow the condition, as by the job's name.",
      );
    },
  };
  const kind: Kind = { name, schema, tables };
  return Object.defineProperty(message, KIND, { value: kind }) as Message;
}

/** It locks the jobs in the order of their ids, so that two sends cannot deadlock. */
function send(
  db: Handle,
  tables: TablesAndFeatures,
  condition: SQL,
  name: string,
  json: string,
): Promise<{ reached: number; full: number | null }> {
  const { jobs, now } = tables;
  const message = sql`jsonb_build_object(
    'id', ${crypto.randomUUID()}::text, 'name', ${name}::text, 'data', ${json}::text::jsonb, 'sentAt', ${millis(now)}
  )`;
  return executeJson(
    db,
    sql`
      with reached as materialized (
        select id, jsonb_array_length(dj_inbox) >= ${MAX_MESSAGES}::int
          or octet_length(dj_inbox::text) >= ${MAX_BYTES}::int as is_full,
          status = 'pending' and dj_parked -> 'messages' ? ${name}::text as wakes, name
        from ${jobs}
        where (${condition}) and status in ('pending', 'processing', 'waiting')
        order by id + 0
        for no key update
      ),
      sent as (
        update ${jobs} as job
        set dj_inbox = coalesce(job.dj_inbox, '[]') || (select jsonb_build_array(${message})),
            ${wake(tables, sql`job.dj_parked -> 'messages' ? ${name}::text`)}
        where job.id = any(array(select id from reached)) and not exists (select from reached where is_full)
        returning 1
      )
      select json_build_object(
        'reached', (select count(*) from sent),
        'full', (select min(id) from reached where is_full)
      )::text as json, ${notifyOfTopics(tables, sql`select distinct name from reached where wakes`)}`,
  );
}

export function receiveRequest(
  tables: TablesAndFeatures,
  name: string,
  given: unknown,
  options: { timeout?: unknown } = {},
): Request {
  const kinds = [given].flat().map((message) => kindOf(tables, message));
  if (kinds.length === 0) throw invalid("job.receive: the list", "one message or more", given);
  checkKeys("job.receive", options, ["timeout"]);
  const { timeout } = options;
  const messages = kinds.map((kind) => kind.name);

  return {
    name,
    opening: {
      kind: "receive",
      messages,
      ...(timeout !== undefined && deadline("job.receive: timeout", timeout)),
    },
    ending(sight) {
      // What counts is when it was sent, and not how soon a worker gets to it.
      const { until = Number.POSITIVE_INFINITY } = sight.waits.get(name) ?? {};
      const message = sight.messages.find((sent) => messages.includes(sent.name));
      if (!message || Math.floor(message.sentAt) > until) return timeIsUp(name, sight);
      const json = `{"name":${JSON.stringify(message.name)},"data":${message.data}}`;
      return { at: message.sentAt, how: () => ({ json, takes: message.id }) };
    },
    async read(value) {
      if (value === undefined) return undefined;
      const got = value as { name: string; data: unknown };
      const kind = kinds.find((kind) => kind.name === got.name);
      if (!kind) {
        const message = `The step ${describe(name)} received "${got.name}" in an earlier run of this job, and no longer asks for that. Keep it in the list, or give the new step a new name.`;
        throw new JobsError("INVALID_STEP", message);
      }
      const json = JSON.stringify(got.data);
      return { ...got, data: await parse({ name: got.name, part: "data" }, kind.schema, json) };
    },
  };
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
