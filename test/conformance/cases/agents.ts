import { expect, test } from "vitest";
import { z } from "zod";
import type { Cases } from "../suite.js";

// Drivers write text, JSON and arrays in their own ways, and this travels in all three.
const ODD = `it's "a", {b\\c} 🧾`;

export default ((_, open) => {
  test("a watch follows a stream and an approval to the job's end", async () => {
    const { db, queue, worker } = await open();
    const approval = queue.message("approval", z.object({ call: z.string() }));
    const agent = queue.define("agent", { result: z.unknown() });
    const { id } = await agent.enqueue(db);
    const agents = worker().handle(agent, async (job) => {
      await job.stream(ODD, async function* () {
        yield* [ODD, { zebra: 1, a: "123" }];
      });
      return (await job.receive("approved", approval, { match: { call: ODD } })).data;
    });
    expect(await agents.drain({ for: "10s" })).toEqual({ nextDueAt: undefined });

    const events = [];
    for await (const event of agent.watch(db, id)) {
      events.push(event);
      if (event.status !== "waitingForMessage") continue;
      for (const call of ["another", ODD]) await approval.send(db, id, { call });
      await agents.drain();
    }
    expect(events).toMatchObject([
      { type: "chunk", step: ODD, value: ODD },
      { type: "chunk", step: ODD, value: { zebra: 1, a: "123" } },
      { status: "waitingForMessage", messages: ["approval"] },
      { status: "completed", result: { call: ODD } },
    ]);
  });

  test("an entity gets each message of its key, across restarts", async () => {
    const { db, queue, worker, rows } = await open();
    const word = queue.message("word", z.string());
    const entity = queue.define("entity", { payload: z.array(z.string()) });
    const say = (data) =>
      word.sendOrEnqueue(db, { job: entity, payload: [], uniqueKey: ODD }, data);
    expect([await say(ODD), await say("123")]).toMatchObject([
      { duplicate: false },
      { duplicate: true },
    ]);
    await worker()
      .handle(entity, async ({ payload, receive, restart }) =>
        restart([...payload, (await receive("next", word)).data]),
      )
      .drain();
    expect(await rows()).toMatchObject([{ status: "pending", payload: [ODD, "123"] }]);
  });

  test("a cancel enqueues its follower, and a retry starts from a step", async () => {
    const { db, queue, worker, rows } = await open();
    const undo = queue.define("undo");
    const flow = queue.define("flow", { onCancelled: undo });
    const { id } = await flow.enqueue(db);
    const ran = [];
    const flows = worker().handle(flow, async ({ step, sleep }) => {
      for (const name of ["first", ODD]) await step(name, () => ran.push(name));
      await sleep("long", "1h");
    });
    await flows.drain();

    expect(await queue.cancel(db, id)).toBe(1);
    expect(await queue.retry(db, id, { from: ODD })).toBe(1);
    await flows.drain();
    expect(ran).toEqual(["first", ODD, ODD]);
    expect((await rows()).map(({ name }) => name)).toEqual(["flow", "undo"]);
  });
}) satisfies Cases;
