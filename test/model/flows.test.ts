import { PermanentError } from "drizzle-jobs";
import { eq } from "drizzle-orm";
import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../examples/shop/schema.js";
import { registryOf } from "../../src/core/define/registry.js";
import { setClock } from "../support/internals.js";
import { openShop } from "../support/shop.js";
import { FlowModel, HOUR, MAX_ATTEMPTS } from "./flow-model.js";

const { jobs } = schema;
const START = Date.parse("2030-01-01T00:00:00Z");

const of = fc.constantFrom;
const choice = (field: string, kinds: Record<string, [weight: number, fields?: object]>) =>
  fc.oneof(
    ...Object.entries(kinds).map(([kind, [weight, fields]]) => ({
      weight,
      arbitrary: fc.record({ [field]: fc.constant(kind), ...fields }, { noNullPrototype: true }),
    })),
  );

const message = of("yes", "yes", "no");
function scriptOf(depth: number) {
  const script = depth > 0 && scriptOf(depth - 1);
  const action = choice("do", {
    step: [2],
    sleep: [1, { hours: of(1, 2) }],
    receive: [3, { message, hours: of(1, 1, 2, undefined) }],
    throw: [1, { times: of(1, 2) }],
    fail: [1, { times: of(1) }],
    ...(script && {
      call: [depth + 1, { script, catches: fc.boolean() }],
      callMany: [depth, { scripts: fc.array(script, { maxLength: 2 }) }],
    }),
  });
  return fc.array(action, { minLength: depth > 1 ? 1 : 0, maxLength: depth + 2 });
}

const pick = fc.nat(11);
const anyStep = choice("op", {
  enqueue: [
    5,
    {
      script: scriptOf(2),
      uniqueKey: of(undefined, undefined, "u"),
      fifoKey: of(undefined, undefined, undefined, "f", "g"),
      parents: fc.array(pick, { maxLength: 2 }),
      onParentFailure: of(undefined, undefined, undefined, "wait", "run", "cancel"),
    },
  ],
  send: [3, { pick, message, toAll: fc.boolean() }],
  cancel: [2, { pick }],
  retry: [4, { pick }],
  advance: [3, { hours: of(1, 1, 2) }],
  drain: [5],
});
const sequences = fc.array(anyStep, { maxLength: 60, size: "max" });

/** Mostly a job that the operation does something to. */
function picked(model: FlowModel, pick: number, statuses = ["waiting", "pending"]) {
  const apt = model.jobs.filter(({ status }) => statuses.includes(status));
  const among = apt.length > 0 && pick < 10 ? apt : model.jobs;
  return among[pick % among.length];
}

function optionsOf(model: FlowModel, { uniqueKey, fifoKey, parents: picks, onParentFailure }) {
  if (!onParentFailure || picks.length === 0 || model.jobs.length === 0)
    return { uniqueKey, fifoKey };
  // With two parents, how soon a failure cancels the child is left open.
  const parents = picks
    .slice(0, onParentFailure === "cancel" ? 1 : 2)
    .map((pick) => picked(model, pick, ["waiting", "pending", "failed"]));
  return { uniqueKey, fifoKey, parents, onParentFailure };
}

const ORDERS_OF_FEATURES = ["as listed", "reversed"];

test.for(ORDERS_OF_FEATURES)(
  "any sequence of keys, dependencies and waits ends as the model has it, with the features %s",
  { timeout: 600_000 },
  async (order) => {
    const { db, queue, worker } = await openShop();
    if (order === "reversed")
      (registryOf("test", queue).settings.tables.features as unknown[]).reverse();
    const setTime = setClock(queue, START);
    const flow = queue.define("flow", {
      maxAttempts: MAX_ATTEMPTS,
      backoff: 0,
      result: z.unknown(),
    });
    const messages = { yes: queue.message("yes"), no: queue.message("no") };
    const reached = new Set<string>();
    let effects: Record<string, number> = {};
    let ids: Record<string, number> = {};

    async function perform(job, action, at: string) {
      const effect = () => {
        effects[at] = (effects[at] ?? 0) + 1;
        return effects[at];
      };
      const child = (script, index) => ({ label: `${at}.${index}`, script });
      const time = action.hours && action.hours * HOUR;
      switch (action.do) {
        case "step":
          return job.step(at, effect);
        case "sleep":
          return job.sleep(at, time);
        case "receive":
          return (await job.receive(at, messages[action.message], { timeout: time }))?.data;
        case "call":
          return job.call(at, flow, child(action.script, 0)).catch((error) => {
            if (!action.catches) throw error;
            return { JOB_FAILED: "failed", CANCELLED: "cancelled" }[error.code];
          });
        case "callMany": {
          const children = await job.callMany(at, flow, action.scripts.map(child));
          return children.map(({ result, status }) => result ?? status);
        }
        default:
          if (effects[at] === action.times) return null;
          effect();
          throw action.do === "fail" ? new PermanentError("Never") : new Error("Not now");
      }
    }

    const runner = worker().handle(flow, async (job) => {
      const { label, script } = job.payload;
      const values = [];
      for (const [place, action] of script.entries())
        values.push((await perform(job, action, `${label}/${place}`)) ?? null);
      return values;
    });

    /** Takes one step on both sides, and gives both answers. */
    async function take(step, model: FlowModel, count: number) {
      if (step.op === "drain") return [await runner.drain().then(() => {}), model.drain()];
      if (step.op === "enqueue") {
        const payload = { label: `job${count}`, script: step.script };
        const { parents, ...options } = optionsOf(model, step);
        const dependsOn = parents?.map(({ label }) => ids[label]);
        const { id } = await flow.enqueue(db, payload, { ...options, dependsOn });
        const { label } = model.enqueue(payload.label, step.script, { ...options, parents });
        return [id, label === payload.label ? id : ids[label]];
      }
      const job = picked(
        model,
        step.pick,
        step.op === "retry" ? ["failed", "cancelled"] : undefined,
      );
      if (!job) return [];
      if (step.op !== "send")
        return [await queue[step.op](db, ids[job.label]), model[step.op](job)];
      const which = step.toAll ? eq(jobs.name, "flow") : ids[job.label];
      return [
        await messages[step.message].send(db, which, count),
        model.send(step.toAll ? model.jobs : [job], step.message, count),
      ];
    }

    async function compare(model: FlowModel, when: string) {
      const stored = (await db.select().from(jobs)).map((row) => ({ ...row, ...row.payload }));
      const lines = (all) =>
        all
          .map(({ label, status, attempt, failures, result }) =>
            JSON.stringify({ label, status, attempt, failures, result }),
          )
          .sort();
      expect(lines(stored), when).toEqual(lines(model.jobs));
      expect(effects, when).toEqual(model.effects);
      ids = Object.fromEntries(stored.map(({ label, id }) => [label, id]));
    }

    await fc.assert(
      fc.asyncProperty(sequences, async (steps) => {
        await db.delete(jobs);
        effects = {};
        const model = new FlowModel(START, (happening) => reached.add(happening));
        for (const [count, step] of [...steps, { op: "drain" }].entries()) {
          // The clock stands still within a step, so both sides agree on every deadline.
          model.now += 1_000 + (step.op === "advance" ? step.hours * HOUR : 0);
          setTime(model.now);
          if (step.op === "advance") continue;
          const when = `step ${count}, ${step.op}`;
          const [real, modelled] = await take(step, model, count);
          expect(real, when).toEqual(modelled);
          await compare(model, when);
        }
      }),
      {
        seed: Number(process.env.SEED ?? 8),
        numRuns: Number(process.env.RUNS ?? 15),
        // Finding the shortest sequence that fails takes minutes.
        endOnFailure: !process.env.SHRINK,
      },
    );

    // Every case that the model notes has come up: the sequences are not trivial.
    if (!process.env.SEED) expect([...reached].sort()).toHaveLength(20);
  },
);
