// The routes. They keep nothing in memory, so any number of servers can share the chats.
import { readFile } from "node:fs/promises";
import { JobsError } from "drizzle-jobs";
import { and, eq, inArray } from "drizzle-orm";
import { Hono } from "hono";
import { csrf } from "hono/csrf";
import { HTTPException } from "hono/http-exception";
import { streamSSE } from "hono/streaming";
import { z } from "zod";
import type { Db } from "../shop/db.js";
import { jobs } from "../shop/schema.js";
import { agent, asked, decided, decision, queue, turns, turnsOf } from "./chat.js";

const page = await readFile(new URL("page.html", import.meta.url), "utf8");

// Postgres cannot store a NUL character in a text column.
const text = z.string().refine((given) => !given.includes("\0"));
const asking = z.object({ question: text.trim().min(1).max(2_000) });

export function chatApp(db: Db) {
  const app = new Hono();

  /** A condition that selects the job answering this turn. Once the turn is saved, it selects no job. */
  const jobOf = (id: string) => {
    const isOpen = and(eq(turns.id, z.uuid().parse(id)), eq(turns.status, "open"));
    return inArray(jobs.id, db.select({ id: turns.jobId }).from(turns).where(isOpen));
  };

  async function readTurn(id: string) {
    const [turn] = await db
      .select()
      .from(turns)
      .where(eq(turns.id, z.uuid().parse(id)));
    if (!turn) throw new HTTPException(404, { message: "There is no such turn." });
    return turn;
  }

  // Your app checks here who is signed in, and whose chat it is. The demo only keeps other sites
  // out, including one that points its own host name at this machine (DNS rebinding).
  app.use(csrf(), async (c, next) => {
    if (["localhost", "127.0.0.1"].includes(new URL(c.req.url).hostname)) return next();
    return c.text("Open this page as localhost.", 403);
  });

  app.get("/", (c) => c.redirect(`/chats/${crypto.randomUUID()}`));
  app.get("/chats/:chat", (c) => c.html(page));
  app.get("/chats/:chat/turns", async (c) =>
    c.json(await turnsOf(db, z.uuid().parse(c.req.param("chat")))),
  );

  app.post("/chats/:chat/turns", async (c) => {
    const chat = z.uuid().parse(c.req.param("chat"));
    const { question } = asking.parse(await c.req.json());
    const turnId = crypto.randomUUID();
    // The turn and its message commit together, or neither does.
    const turn = await db.transaction(async (tx) => {
      const to = { job: agent, payload: { chat }, uniqueKey: chat };
      const job = await asked.sendOrEnqueue(tx, to, { turnId });
      const [added] = await tx
        .insert(turns)
        .values({ id: turnId, chat, jobId: job.id, status: "open", question, answer: [] })
        .onConflictDoNothing()
        .returning();
      if (!added) throw new HTTPException(409, { message: "The last answer has not ended yet." });
      return added;
    });
    return c.json(turn);
  });

  app.post("/turns/:id/decision", async (c) => {
    await decided.send(db, jobOf(c.req.param("id")), decision.parse(await c.req.json()));
    return c.body(null, 204);
  });

  app.post("/turns/:id/stop", async (c) => {
    await queue.cancel(db, jobOf(c.req.param("id")));
    return c.body(null, 204);
  });

  app.get("/turns/:id/events", async (c) => {
    let turn = await readTurn(c.req.param("id"));
    const events = agent.watch(db, turn.jobId, { after: c.req.header("Last-Event-ID") });
    return streamSSE(c, async (stream) => {
      const send = (event: object, id?: string) =>
        stream.writeSSE({ data: JSON.stringify(event), id, retry: 250 });
      stream.onAbort(() => void events.return?.());

      // The job outlives the turn, so check whether the turn has ended whenever the job's status changes.
      for await (const event of turn.status === "open" ? events : []) {
        if (event.type === "status") {
          turn = await readTurn(turn.id);
          if (turn.status !== "open") break;
          await send({ type: "status", status: event.status });
        } else if (event.type !== "progress" && event.step.startsWith(turn.id)) {
          await send(event, event.type === "chunk" ? event.cursor : undefined);
        }
      }
      // After a Stop, the watch may end before the turn is saved. The browser then connects again.
      if (turn.status !== "open") await send({ type: "saved", turn });
    });
  });

  app.onError((error, c) => {
    if (error instanceof HTTPException) return error.getResponse();
    const isBadCursor = error instanceof JobsError && error.code === "INVALID_OPTION";
    if (error instanceof z.ZodError || error instanceof SyntaxError || isBadCursor)
      return c.text("That request is not valid.", 400);
    console.error(error);
    return c.text("Something went wrong.", 500);
  });

  return app;
}
