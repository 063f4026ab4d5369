// Each chat has one job. The job answers a question, restarts, and waits for the next question
// without holding a worker slot.
import type { JobOf } from "drizzle-jobs";
import { and, eq } from "drizzle-orm";
import type { Db } from "../shop/db.js";
import { agent, asked, decided, queue, savePartial, turns, turnsOf } from "./chat.js";
import { type Call, type Model, type Part, runTool } from "./model.js";

export function agentWorker(db: Db, model: Model) {
  // A short lease lets another worker go on with the answer soon after a crash.
  const worker = queue.worker(db, { lease: "5s" });

  worker.handle(agent, async (job) => {
    const question = await job.receive("question", asked, { timeout: "1d" });
    // After a day without a question the job ends. The chat's next question enqueues a new job.
    if (!question) return;
    const { turnId } = question.data;

    // Discard repeated and late decisions. They match no tool call, so over the months they would
    // fill the job's inbox.
    let stale = 0;
    while (await job.receive(`stale ${stale}`, decided, { timeout: 0 })) stale++;

    // Each stream's name starts with the turn's id, so that a watcher can pick out that turn's chunks.
    const answer: Part[] = [];
    for (let round = 1; ; round++) {
      const said = await job.stream(`${turnId} model ${round}`, async ({ signal }) => {
        const chat = await turnsOf(db, job.payload.chat);
        return model(
          chat.map((turn) => (turn.id === turnId ? { ...turn, answer } : turn)),
          signal,
        );
      });
      answer.push(...said);
      const call = said.at(-1);
      if (call?.type !== "call") break;

      const refusal = await askFor(job, call);
      const result = await job.stream<Part>(`${turnId} tool ${round}`, async function* () {
        yield { type: "result", text: refusal ?? (await runTool(call)) };
      });
      answer.push(...result);
    }

    await job.step(
      "save",
      async (tx) => {
        await tx.update(turns).set({ status: "answered", answer }).where(eq(turns.id, turnId));
      },
      { transaction: true },
    );
    // A restart forgets the steps, so a chat's thousandth turn replays no more than its first.
    return job.restart(job.payload);
  });

  // Cancelling a parked job does not run its `finally`, so this follow-up job saves the partial answer.
  worker.handle(savePartial, async (job) => {
    const [ended] = await job.parents();
    if (!ended) return;
    const isOpen = and(eq(turns.chat, job.payload.chat), eq(turns.status, "open"));
    const [turn] = await db.select().from(turns).where(isOpen);
    if (turn?.jobId !== ended.id) return;

    const answer: Part[] = [];
    for await (const event of agent.watch<Part>(db, ended.id, { signal: job.signal })) {
      if (event.type === "chunk" && event.step.startsWith(turn.id)) answer.push(event.value);
    }
    const status = ended.status === "failed" ? "failed" : "stopped";
    await db.update(turns).set({ status, answer }).where(eq(turns.id, turn.id));
  });

  return worker;
}

/** Waits for the user's decision. If the tool may not run, returns the reason. */
async function askFor(job: JobOf<typeof agent, Db>, call: Call) {
  const { winner, value } = await job.race(`approval ${call.id}`, {
    // With `match`, a second click on this call cannot approve the next one.
    user: (job) => job.receive(`decision ${call.id}`, decided, { match: { callId: call.id } }),
    deadline: (job) => job.sleep(`deadline ${call.id}`, "10m"),
  });
  if (winner === "deadline") return "Not run: nobody approved it in time.";
  return value.data.approved ? undefined : "Not run: you declined.";
}
