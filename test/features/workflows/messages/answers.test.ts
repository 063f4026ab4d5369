// `admin.send` with a `wait`: the message goes to that wait, or nowhere.
import { createAdmin } from "drizzle-jobs/admin";
import { expect, test } from "vitest";
import { range } from "../../../support/queue-checks.js";
import { postgresTest } from "../../../support/shop.js";
import { openFlow } from "../support.js";

async function open() {
  const shop = await openFlow();
  const admin = createAdmin(shop.queue, shop.db);
  return {
    ...shop,
    admin,
    send: (id, wait, data = "yes") => admin.send(id, "note", data, { wait }),
    openWaits: async (id) => (await admin.trace(id)).spans.filter(({ wait }) => wait),
  };
}

test("of many answers to one wait, one gets there, and none to the next wait", async () => {
  const { admin, begin, note, send, openWaits } = await open();
  const { id, worker } = await begin(async (job) => [
    await job.receive("manager", note),
    await job.receive("finance", note),
  ]);
  const [{ wait }] = await openWaits(id);
  const sent = await Promise.all(range(8).map((n) => send(id, wait, `from ${n}`)));
  expect(sent.filter(Boolean)).toHaveLength(1);
  expect(await openWaits(id)).toEqual([]);

  await worker.drain();
  expect(await send(id, wait)).toBe(false);
  expect(await admin.trace(id)).toMatchObject({
    inbox: [],
    spans: [{ value: `from ${sent.indexOf(true)}` }, { name: "finance", state: "waiting" }],
  });
});

test("an answer goes to the later of two waits for one message, if it has its match", async () => {
  const { begin, note, send, admin } = await open();
  const { id, worker } = await begin((job) =>
    Promise.all([job.receive("a", note), job.receive("b", note, { match: "yes" })]),
  );
  await expect(send(id, "b", "no")).rejects.toThrow("does not contain its match");
  await expect(send(id, "b", 7)).rejects.toMatchObject({ code: "INVALID_PAYLOAD" });
  await expect(send(id, null)).rejects.toThrow("send: wait");
  expect(await send(id, "b")).toBe(true);
  await worker.drain();
  expect((await admin.trace(id)).spans).toMatchObject([{ state: "waiting" }, { value: "yes" }]);
});

test.for(
  Object.entries({
    "its timeout": (job, note) => job.receive("ask", note, { timeout: "1h" }),
    "a job.race": (job, note) =>
      job.race("race", {
        answered: (job) => job.receive("ask", note),
        late: (job) => job.sleep("deadline", "1h"),
      }),
    "a Promise.race": (job, note) =>
      Promise.race([job.receive("ask", note), job.sleep("deadline", "1h")]),
  }),
)(
  "a wait that %s has ended takes none, before a worker has seen that or after",
  async ([, ask]) => {
    const { begin, note, send, openWaits, t } = await open();
    const { id, worker } = await begin(async (job) => {
      await ask(job, note);
      await job.receive("next", note);
    });
    expect(await openWaits(id)).toMatchObject([{ name: "ask" }]);
    await t.advance("2h");
    expect([await openWaits(id), await send(id, "ask")]).toEqual([[], false]);
    await worker.drain();
    expect([await openWaits(id), await send(id, "ask")]).toMatchObject([[{ name: "next" }], false]);
  },
);

test("a wait takes none while a message is on its way, nor one meant for the round before", async () => {
  const { begin, db, note, send, openWaits } = await open();
  const { id, worker } = await begin(async (job) => {
    await job.receive("ask", note);
    return job.restart(null);
  });
  const [{ wait }] = await openWaits(id);
  await note.send(db, id, "first");
  expect(await send(id, wait)).toBe(false);
  await worker.drain();
  expect([await send(id, wait), await send(id, "ask")]).toEqual([false, true]);
});

postgresTest(
  "an answer that comes between a worker's look and its park is not slept through",
  async () => {
    const { db, note, send, openWaits, flow, worker, row } = await open();
    const { id } = await flow.enqueue(db);
    let sent: boolean;
    await worker({ pollInterval: "1h" })
      .handle(flow, async (job) => {
        const asked = job.receive("ask", note).then((got) => got.data);
        // The step keeps the job running, and the worker has no reason to look at the wait again after it.
        await job.step("answer", async () => {
          await expect.poll(() => openWaits(id)).toHaveLength(1);
          sent = await send(id, "ask");
        });
        return asked;
      })
      .drain();
    expect([sent, (await row(id)).result]).toEqual([true, "yes"]);
  },
);
